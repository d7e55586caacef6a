#include "hub/hub.h"

#include <algorithm>
#include <optional>

#include "base/fail.h"
#include "checkpoint/preview.h"
#include "hub/cache.h"
#include "hub/fetch.h"
#include "hub/model_name.h"
#include "hub/other_stores.h"

namespace gemlet::hub {
namespace {

namespace fs = std::filesystem;

// Its models, then its drafters.
std::vector<Variant> contents_of(const SnapshotFolder& snapshot) {
  std::vector<Variant> variants = find_variants(snapshot.files);
  for (Variant& drafter : find_drafters(snapshot.files)) variants.push_back(std::move(drafter));
  return variants;
}

// The file that a quant names in any of the snapshots; empty if there is none. Asked alone, a snapshot that lacks
// Q4_K_M would offer its UD-Q4_K_M.
std::string entry_named(const std::vector<SnapshotFolder>& snapshots, const std::string& quant) {
  std::vector<Variant> all;
  for (const SnapshotFolder& snapshot : snapshots) {
    for (Variant& variant : contents_of(snapshot)) all.push_back(std::move(variant));
  }
  const Variant* variant = quant.empty() ? nullptr : choose_variant(all, quant);
  return variant == nullptr ? "" : variant->entry;
}

fs::path find_cached_model(const ModelName& name, const std::vector<SnapshotFolder>& snapshots) {
  const std::string entry = entry_named(snapshots, name.quant);
  for (const SnapshotFolder& snapshot : snapshots) {
    const std::vector<Variant> variants = entry.empty() ? find_variants(snapshot.files) : contents_of(snapshot);
    const Variant* variant = choose_variant(variants, entry.empty() ? name.quant : entry);
    if (variant != nullptr) return snapshot.path_of(*variant);
  }
  return {};
}

fs::path find_cached(const Wanted& wanted, const HubSettings& settings) {
  const std::vector<SnapshotFolder> snapshots = RepositoryCache(settings.cache, wanted.name.repository).snapshots();
  if (!wanted.drafter) return find_cached_model(wanted.name, snapshots);
  for (const SnapshotFolder& snapshot : snapshots) {
    const std::vector<Variant> drafters = find_drafters(snapshot.files);
    if (const Variant* drafter = choose_drafter(drafters, wanted.name.quant)) return snapshot.path_of(*drafter);
  }
  // This may be a drafter with a plain name, or a model whose drafter is still on the hub.
  const fs::path plain = find_cached_model(wanted.name, snapshots);
  return !plain.empty() && holds_drafter(plain) ? plain : fs::path();
}

// A short name brings its assistant with it, so that drafting is on. The model runs without one, though.
void fetch_assistant_too(const std::string& model, const ModelName& name, const HubSettings& settings,
                         const Observer& observer) {
  const std::optional<std::string> assistant = assistant_repository(name.repository);
  if (!assistant || model.find('/') != std::string::npos || settings.offline) return;
  try {
    fetch({.name = {*assistant}, .drafter = true}, settings, observer);
  } catch (const std::exception& error) {
    const auto* ours = dynamic_cast<const Error*>(&error);
    if (ours != nullptr && ours->kind() == ErrorKind::cancelled) throw;
    observer.note(fmt::format("{} will run without its assistant until `gemlet pull {}` fetches it: {}", model, model,
                              error.what()));
  }
}

fs::path locate_either(const std::string& model, bool drafter, const HubSettings& settings, const Observer& observer) {
  std::error_code error;
  if (fs::exists(fs::status(model, error))) return model;
  // Ollama's own names mean its copy if it has one. Any other name means the cache's.
  const bool is_hubs = parse_model_name(model).has_value();
  const std::optional<ModelName> name = parse_model_name_or_tag(model);
  fs::path cached = name ? find_cached({*name, drafter}, settings) : fs::path();
  if (cached.empty() || !is_hubs) {
    const std::optional<StoredModel> copy = find_in_other_stores(model, settings, &observer);
    if (copy && (!drafter || holds_drafter(copy->path))) {
      if (is_hubs) observer.note(fmt::format("using {}'s copy of {}", copy->store, copy->name));
      return copy->path;
    }
  }
  if (!name) {
    fail(ErrorKind::io, "cannot open {}: {}; a model is a folder, a .gguf file, owner/repo[:quant] or one of {}", model,
         error.message(), list_short_names());
  }
  if (!is_hubs) observer.note(fmt::format("found no {} of Ollama's, so that name means {}", model, name->repository));
  if (!cached.empty()) return cached;
  fs::path fetched = fetch({*name, drafter}, settings, observer);
  if (!drafter) fetch_assistant_too(model, *name, settings, observer);
  return fetched;
}

ModelName require_name_or_tag(const std::string& model) {
  const std::optional<ModelName> name = parse_model_name_or_tag(model);
  return name ? *name : require_model_name(model);
}

// Offline, the cache's copy is the newest there is.
fs::path update(const Wanted& wanted, const HubSettings& settings, const Observer& observer) {
  fs::path cached = settings.offline ? find_cached(wanted, settings) : fs::path();
  if (cached.empty()) return fetch(wanted, settings, observer);
  observer.note(fmt::format("HF_HUB_OFFLINE is set, so {} was not checked for updates", wanted.name.repository));
  return cached;
}

std::string short_name_of(const std::string& repository) {
  const auto* entry = std::ranges::find(kShortNames, repository, &ShortName::repository);
  return entry == kShortNames.end() ? "" : std::string(entry->name);
}

void refuse_to_remove_anothers(const std::string& model, const HubSettings& settings) {
  if (const std::optional<StoredModel> copy = find_in_other_stores(model, settings)) {
    fail(ErrorKind::usage, "{0} is in {1}'s folder, which gemlet never changes; remove it with {1}", copy->name,
         copy->store);
  }
}

Removal remove_fetchable(const RepositoryCache& cache) {
  Removal removal;
  for (const SnapshotFolder& snapshot : cache.snapshots()) {
    removal.freed_bytes += cache.remove_files(snapshot.folder, fetchable_files(snapshot.files));
  }
  removal.kept_files = cache.count_files();
  removal.freed_bytes += removal.kept_files == 0 ? cache.remove() : cache.remove_unlinked_blobs();
  return removal;
}

}  // namespace

fs::path locate(const std::string& model, const HubSettings& settings, const Observer& observer) {
  return locate_either(model, /*drafter=*/false, settings, observer);
}

fs::path locate_drafter(const std::string& drafter, const HubSettings& settings, const Observer& observer) {
  return locate_either(drafter, /*drafter=*/true, settings, observer);
}

fs::path pull(const std::string& model, const HubSettings& settings, const Observer& observer, bool force) {
  const ModelName name = require_name_or_tag(model);
  if (!parse_model_name(model)) observer.note(fmt::format("{} stands for {} here", model, name.repository));
  fs::path path = update({.name = name, .unchecked = force}, settings, observer);
  fetch_assistant_too(model, name, settings, observer);
  return path;
}

fs::path pull_assistant(const std::string& model, const HubSettings& settings, const Observer& observer) {
  const std::optional<std::string> assistant = assistant_repository(require_name_or_tag(model).repository);
  if (!assistant) {
    fail(ErrorKind::usage,
         "the name of {} does not say which Gemma 4 it is; pull its assistant by name, and give that to --draft",
         model);
  }
  return update({.name = {*assistant}, .drafter = true}, settings, observer);
}

fs::path cached_assistant(const std::string& model, const HubSettings& settings) {
  std::error_code error;
  const std::optional<ModelName> name = fs::exists(model, error) ? std::nullopt : parse_model_name_or_tag(model);
  if (!name) return {};
  const std::optional<std::string> assistant = assistant_repository(name->repository);
  return assistant ? find_cached({.name = {*assistant}}, settings) : fs::path();
}

std::vector<StoredModel> list(const HubSettings& settings) {
  std::vector<StoredModel> models;
  for (const std::string& repository : RepositoryCache::repositories_in(settings.cache)) {
    const RepositoryCache cache(settings.cache, repository);
    std::set<std::string> seen;
    for (const SnapshotFolder& snapshot : cache.snapshots()) {
      for (const Variant& variant : contents_of(snapshot)) {
        if (!seen.insert(variant.quant).second) continue;
        models.push_back({ModelName{repository, variant.quant}.text(), short_name_of(repository),
                          snapshot.path_of(variant), snapshot.bytes_of(variant)});
      }
    }
    if (const uint64_t bytes = cache.partial_bytes(); bytes > 0) {
      models.push_back({.name = repository, .short_name = short_name_of(repository), .bytes = bytes});
    }
  }
  for (StoredModel& model : list_other_stores(settings)) models.push_back(std::move(model));
  return models;
}

Removal remove(const std::string& model, const HubSettings& settings, bool everything) {
  if (!parse_model_name(model)) refuse_to_remove_anothers(model, settings);
  const ModelName name = require_model_name(model);
  if (model.ends_with(':')) {  // As from "owner/repo:$QUANT" with the variable unset.
    fail(ErrorKind::usage, "'{}' has no quant after its colon; name one, or drop the colon to remove them all", model);
  }
  const std::string_view after_repository =
      std::string_view(model).substr(std::min(model.find(name.repository), model.size()));
  if (name.quant.empty() && std::ranges::count(after_repository, '/') > 3) {  // "owner/repo/blob/main/FILE"
    fail(ErrorKind::usage, "'{}' is a file that is no model by itself; give {} to remove the repository's models",
         model, name.repository);
  }
  const RepositoryCache cache(settings.cache, name.repository);
  if (name.quant.empty() && fs::exists(cache.folder()))
    return everything ? Removal{cache.remove()} : remove_fetchable(cache);

  const std::vector<SnapshotFolder> snapshots = cache.snapshots();
  const std::string entry = entry_named(snapshots, name.quant);
  if (entry.empty()) {
    refuse_to_remove_anothers(model, settings);
    fail(ErrorKind::io, "{} is not in the cache at {}; `gemlet list` shows what is", model, settings.cache.string());
  }
  uint64_t freed = 0;
  for (const SnapshotFolder& snapshot : snapshots) {
    const std::vector<Variant> variants = contents_of(snapshot);
    const auto variant = std::ranges::find(variants, entry, &Variant::entry);
    if (variant == variants.end()) continue;
    const bool shares_towers = std::ranges::count(variants, variant->towers, &Variant::towers) > 1;
    freed += cache.remove_files(snapshot.folder, shares_towers ? variant->files : variant->files_with_towers());
  }
  return {freed};
}

}  // namespace gemlet::hub
