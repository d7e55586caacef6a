#include "hub/fetch.h"

#include <algorithm>

#include "base/fail.h"
#include "base/units.h"
#include "checkpoint/preview.h"
#include "hub/cache.h"
#include "hub/client.h"
#include "hub/download.h"
#include "hub/lock.h"
#include "hub/metadata.h"

namespace gemlet::hub {
namespace {

namespace fs = std::filesystem;

Variant choose_from(const Listing& listing, const Wanted& wanted) {
  const ModelName& name = wanted.name;
  std::set<std::string> files;
  for (const auto& [file, ignored] : listing.files) files.insert(file);
  const std::vector<Variant> models = find_variants(files);
  const std::vector<Variant> drafters = find_drafters(files);
  const bool among_drafters = !drafters.empty() && (wanted.drafter || models.empty());
  const Variant* chosen = among_drafters ? choose_drafter(drafters, name.quant) : choose_variant(models, name.quant);
  if (chosen == nullptr && name.quant.ends_with(".gguf")) chosen = choose_drafter(drafters, name.quant);
  if (chosen != nullptr) return *chosen;

  if (models.empty() && drafters.empty()) {
    fail(ErrorKind::model, "{} holds no whole model: no GGUF file, nor safetensors with config.json and tokenizer.json",
         name.repository);
  }
  std::string choices;
  for (const Variant& variant : among_drafters ? drafters : models) {
    choices += fmt::format("\n  {}{}{}", name.repository, variant.quant.empty() ? "" : ":", variant.quant);
  }
  fail(ErrorKind::model, "{} has no {}; choose one of{}", name.repository,
       name.quant.empty() ? "usual 4-bit file" : name.quant, choices);
}

// The files of `variant` that the snapshot lacks. The weights come last, as a snapshot that has them passes for whole.
std::vector<RemoteFile> missing_files(Client& client, Listing& listing, const Variant& variant,
                                      const fs::path& snapshot) {
  const std::vector<std::string> names = variant.files_with_towers();
  describe_files(client, listing, names);
  std::vector<RemoteFile> missing;
  for (const std::string& name : names) {
    const RemoteFile& file = listing.files.at(name);
    if (!is_whole(snapshot / name, file)) missing.push_back(file);
  }
  std::ranges::stable_sort(
      missing, {}, [&](const RemoteFile& file) { return std::pair(file.name == variant.files.back(), file.size); });
  return missing;
}

uint64_t bytes_to_fetch(const std::vector<RemoteFile>& files, const RepositoryCache& cache) {
  uint64_t bytes = 0;
  for (const RemoteFile& file : files) {
    if (!file.size || is_whole(cache.blob(file), file)) continue;
    bytes += *file.size - std::min(*file.size, size_on_disk(cache.partial_blob(file)));
  }
  return bytes;
}

void check_room(const std::string& repository, uint64_t bytes, fs::path folder) {
  while (!fs::exists(folder)) folder = folder.parent_path();
  const fs::space_info space = fs::space(folder);
  if (space.capacity > 0 && bytes > space.available) {  // Some network file systems report no size at all.
    fail(ErrorKind::io, "{} needs {} more, but {} has {} free; make room, or set HF_HOME to a folder on another drive",
         repository, format_bytes(bytes), folder.string(), format_bytes(space.available));
  }
}

// What shows whether gemlet can run a model: its config.json, and the first two files of its weights, as the first part
// of a GGUF may hold no tensors.
std::vector<std::string> telling_files(const Variant& variant) {
  std::vector<std::string> names;
  int weights = 0;
  for (const std::string& name : variant.files) {
    const bool is_weights = name.ends_with(".gguf") || name.ends_with(".safetensors");
    if (name == "config.json" || (is_weights && ++weights <= 2)) names.push_back(name);
  }
  return names;
}

// Fetches the start of a file, which is kept for the download proper, and refuses the model if that tells against it.
void check_start(Client& client, const RepositoryCache& cache, const std::string& commit, const RemoteFile& file,
                 bool drafter) {
  const Lock lock(cache.lock_file(file), client.observer());
  fs::path path = cache.snapshot_folder(commit) / file.name;
  const bool is_cached = is_whole(path, file) || is_whole(path = cache.blob(file), file);
  const bool is_new = !is_cached && size_on_disk(cache.partial_blob(file)) == 0;
  if (!is_cached) path = download_blob(client, commit, file, kPreviewBytes);
  try {
    check_preview(path, file.name, drafter);
  } catch (const Error& error) {
    if (is_new) fs::remove(path);
    cache.remove_empty_folders();
    std::string_view reason = error.what();
    if (reason.starts_with(path.native())) reason.remove_prefix(path.native().size());
    fail(error.kind(), "{} was not downloaded, because of its {}{}. `gemlet pull --force` fetches it all the same",
         client.repository(), file.name, reason);
  }
}

}  // namespace

fs::path fetch(const Wanted& wanted, const HubSettings& settings, const Observer& observer) {
  const std::string& repository = wanted.name.repository;
  Client client(settings, repository, observer);
  Listing listing = fetch_listing(client);
  const Variant variant = choose_from(listing, wanted);
  const RepositoryCache cache(settings.cache, repository);
  const SnapshotFolder snapshot{cache.snapshot_folder(listing.commit)};
  const std::vector<RemoteFile> missing = missing_files(client, listing, variant, snapshot.folder);
  const uint64_t bytes = bytes_to_fetch(missing, cache);
  if (bytes > 0) {
    check_room(repository, bytes, cache.folder());
    observer.note(fmt::format("Downloading {} ({}) into {}", repository, format_bytes(bytes), settings.cache.string()));
  }
  for (const RemoteFile& file : missing) {
    if (const uint64_t start = size_on_disk(cache.partial_blob(file)); start > 0) {
      observer.note(fmt::format("Resuming {} at {}", file.name, format_bytes(start)));
    }
  }

  cache.create_folders();
  if (!missing.empty() && !wanted.unchecked) {
    for (const std::string& name : telling_files(variant)) {
      check_start(client, cache, listing.commit, listing.files.at(name), wanted.drafter);
    }
  }
  for (const RemoteFile& file : missing) {
    const Lock lock(cache.lock_file(file), observer);
    if (is_whole(snapshot.folder / file.name, file)) continue;  // The lock's last holder fetched it.
    if (!is_whole(cache.blob(file), file)) download_blob(client, listing.commit, file);
    cache.link(listing.commit, file, settings.symlinks);
  }
  cache.set_main(listing.commit);
  return snapshot.path_of(variant);
}

}  // namespace gemlet::hub
