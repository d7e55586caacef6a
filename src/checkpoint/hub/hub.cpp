#include "checkpoint/hub/hub.h"

#include <algorithm>
#include <optional>

#include "base/fail.h"
#include "base/numbers.h"
#include "base/units.h"
#include "checkpoint/hub/cache.h"
#include "checkpoint/hub/download.h"
#include "checkpoint/hub/http.h"
#include "checkpoint/hub/lock.h"
#include "checkpoint/hub/model_name.h"

namespace gemlet::hub {
namespace {

namespace fs = std::filesystem;

constexpr uint64_t kListingLimit = 16 * kMiB;  // Some 60,000 files.

ModelName require_model_name(const std::string& text) {
  const std::optional<ModelName> name = parse_model_name(text);
  if (!name) {
    fail(ErrorKind::usage, "'{}' is not a model of the hub; give owner/repo, owner/repo:quant or one of {}", text,
         list_short_names());
  }
  return *name;
}

Listing fetch_listing(const std::string& repository, const Settings& settings, const Observer& observer) {
  if (settings.offline) {
    fail(ErrorKind::network, "cannot download {} into {}: HF_HUB_OFFLINE is set; unset it", repository,
         settings.cache.string());
  }
  const std::string url = fmt::format("{}/api/models/{}/revision/main?blobs=true", settings.endpoint, repository);
  std::string json;
  const BodyHandler append = [&](uint64_t /*position*/, std::string_view bytes) {
    json += bytes;
    if (json.size() > kListingLimit) {
      fail(ErrorKind::network, "{} lists over {} of names; check HF_ENDPOINT", url, format_bytes(kListingLimit));
    }
  };
  const Response response = http_get(settings, url, 0, append, observer);
  if (!response.succeeded()) {
    fail(ErrorKind::network, "cannot list the files of {}: {}", repository,
         describe_failure(settings, response, repository));
  }
  return parse_listing(json, url);
}

Variant choose_from(const Listing& listing, const ModelName& name) {
  std::set<std::string> files;
  for (const auto& [file, ignored] : listing.files) files.insert(file);
  const std::vector<Variant> variants = find_variants(files);
  if (const Variant* variant = choose_variant(variants, name.quant)) return *variant;

  if (variants.empty()) {
    fail(ErrorKind::model, "{} holds no whole model: no GGUF file, nor safetensors with config.json and tokenizer.json",
         name.repository);
  }
  std::string choices;
  for (const Variant& variant : variants) {
    choices += fmt::format("\n  {}{}{}", name.repository, variant.quant.empty() ? "" : ":", variant.quant);
  }
  fail(ErrorKind::model, "{} has no {}; choose one of{}", name.repository,
       name.quant.empty() ? "usual 4-bit file" : name.quant, choices);
}

// The files of `variant` that the snapshot lacks. The smallest come first, so that a refusal comes early.
std::vector<RemoteFile> missing_files(const Listing& listing, const Variant& variant, const fs::path& snapshot) {
  std::vector<RemoteFile> missing;
  for (const std::string& name : variant.files_with_towers()) {
    const RemoteFile& file = listing.files.at(name);
    if (is_whole(snapshot / name, file)) continue;
    if (file.hash.empty()) {
      fail(ErrorKind::network, "the hub gives no hash for {}; if the model is gated, accept its terms and set HF_TOKEN",
           name);
    }
    missing.push_back(file);
  }
  std::ranges::stable_sort(missing, {}, &RemoteFile::size);
  return missing;
}

uint64_t bytes_to_fetch(const std::vector<RemoteFile>& files, const RepositoryCache& cache) {
  uint64_t bytes = 0;
  for (const RemoteFile& file : files) {
    if (is_whole(cache.blob(file), file)) continue;
    bytes += file.size - std::min(file.size, size_on_disk(cache.partial_blob(file)));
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

fs::path download(const ModelName& name, const Settings& settings, const Observer& observer) {
  const Listing listing = fetch_listing(name.repository, settings, observer);
  const Variant variant = choose_from(listing, name);
  const RepositoryCache cache(settings.cache, name.repository);
  const Snapshot snapshot{cache.snapshot_folder(listing.commit)};
  const std::vector<RemoteFile> missing = missing_files(listing, variant, snapshot.folder);
  if (const uint64_t bytes = bytes_to_fetch(missing, cache); bytes > 0) {
    check_room(name.repository, bytes, cache.folder());
    observer.note(fmt::format("Downloading {} ({}) into {}", name.repository, format_bytes(bytes),  //
                              settings.cache.string()));
  }

  cache.create_folders();
  for (const RemoteFile& file : missing) {
    const Lock lock(cache.lock_file(file), observer);
    if (is_whole(snapshot.folder / file.name, file)) continue;  // The lock's last holder fetched it.
    if (!is_whole(cache.blob(file), file)) download_blob(settings, name.repository, listing.commit, file, observer);
    cache.link(listing.commit, file);
  }
  cache.set_main(listing.commit);
  return snapshot.path_of(variant);
}

// The file that a quant names in any of the snapshots; empty if there is none. Asked alone, a snapshot that lacks
// Q4_K_M would offer its UD-Q4_K_M.
std::string entry_named(const std::vector<Snapshot>& snapshots, const std::string& quant) {
  std::vector<Variant> all;
  for (const Snapshot& snapshot : snapshots) all.insert(all.end(), snapshot.variants.begin(), snapshot.variants.end());
  const Variant* variant = quant.empty() ? nullptr : choose_variant(all, quant);
  return variant == nullptr ? "" : variant->entry;
}

fs::path find_cached(const ModelName& name, const Settings& settings) {
  const std::vector<Snapshot> snapshots = RepositoryCache(settings.cache, name.repository).snapshots();
  const std::string entry = entry_named(snapshots, name.quant);
  for (const Snapshot& snapshot : snapshots) {
    const Variant* variant = choose_variant(snapshot.variants, entry.empty() ? name.quant : entry);
    if (variant != nullptr) return snapshot.path_of(*variant);
  }
  return {};
}

std::string short_name_of(const std::string& repository) {
  const auto* entry = std::ranges::find(kShortNames, repository, &ShortName::repository);
  return entry == kShortNames.end() ? "" : std::string(entry->name);
}

}  // namespace

fs::path locate(const std::string& model, const Settings& settings, const Observer& observer) {
  std::error_code error;
  if (fs::exists(fs::status(model, error))) return model;
  const std::optional<ModelName> name = parse_model_name(model);
  if (!name) {
    fail(ErrorKind::io, "cannot open {}: {}; a model is a folder, a .gguf file, owner/repo[:quant] or one of {}", model,
         error.message(), list_short_names());
  }
  const fs::path cached = find_cached(*name, settings);
  return cached.empty() ? download(*name, settings, observer) : cached;
}

fs::path pull(const std::string& model, const Settings& settings, const Observer& observer) {
  return download(require_model_name(model), settings, observer);
}

fs::path pull_assistant(const std::string& model, const Settings& settings, const Observer& observer) {
  const std::optional<std::string> assistant = assistant_repository(require_model_name(model).repository);
  if (!assistant) {
    fail(ErrorKind::usage,
         "the name of {} does not say which Gemma 4 it is; pull its assistant by name, and give that to --draft",
         model);
  }
  return download({*assistant}, settings, observer);
}

fs::path cached_assistant(const std::string& model, const Settings& settings) {
  std::error_code error;
  const std::optional<ModelName> name = parse_model_name(model);
  if (!name || fs::exists(model, error)) return {};
  const std::optional<std::string> assistant = assistant_repository(name->repository);
  return assistant ? find_cached({*assistant}, settings) : fs::path();
}

std::vector<CachedModel> list(const Settings& settings) {
  std::vector<CachedModel> models;
  for (const std::string& repository : RepositoryCache::repositories_in(settings.cache)) {
    const RepositoryCache cache(settings.cache, repository);
    std::set<std::string> seen;
    for (const Snapshot& snapshot : cache.snapshots()) {
      for (const Variant& variant : snapshot.variants) {
        if (!seen.insert(variant.quant).second) continue;
        CachedModel model{variant.quant.empty() ? repository : repository + ":" + variant.quant,
                          short_name_of(repository), snapshot.path_of(variant)};
        for (const std::string& file : variant.files_with_towers()) model.bytes += size_on_disk(snapshot.folder / file);
        models.push_back(std::move(model));
      }
    }
    if (const uint64_t bytes = cache.partial_bytes(); bytes > 0) {
      models.push_back({.name = repository, .short_name = short_name_of(repository), .bytes = bytes});
    }
  }
  return models;
}

uint64_t remove(const std::string& model, const Settings& settings) {
  const ModelName name = require_model_name(model);
  if (model.ends_with(':')) {  // As from "owner/repo:$QUANT" with the variable unset.
    fail(ErrorKind::usage, "'{}' has no quant after its colon; name one, or drop the colon to remove them all", model);
  }
  const RepositoryCache cache(settings.cache, name.repository);
  if (name.quant.empty() && fs::exists(cache.folder())) return cache.remove();

  const std::vector<Snapshot> snapshots = cache.snapshots();
  const std::string entry = entry_named(snapshots, name.quant);
  if (entry.empty()) {
    fail(ErrorKind::io, "{} is not in the cache at {}; `gemlet list` shows what is", model, settings.cache.string());
  }
  uint64_t freed = 0;
  for (const Snapshot& snapshot : snapshots) {
    const auto variant = std::ranges::find(snapshot.variants, entry, &Variant::entry);
    if (variant == snapshot.variants.end()) continue;
    const bool shares_towers = std::ranges::count(snapshot.variants, variant->towers, &Variant::towers) > 1;
    freed += cache.remove_files(snapshot.folder, shares_towers ? variant->files : variant->files_with_towers());
  }
  return freed;
}

}  // namespace gemlet::hub
