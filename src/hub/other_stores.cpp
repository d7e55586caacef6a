#include "hub/other_stores.h"

#include <fmt/format.h>
#include <fmt/ranges.h>

#include "base/ascii.h"
#include "base/encoding/text_decoder.h"
#include "checkpoint/gguf/ollama.h"
#include "checkpoint/metadata.h"
#include "checkpoint/model_file.h"
#include "checkpoint/model_paths.h"
#include "checkpoint/preview.h"
#include "hub/ascii.h"
#include "hub/cache.h"
#include "hub/model_name.h"

namespace gemlet::hub {
namespace {

namespace fs = std::filesystem;

StoredModel from_ollama(const OllamaModel& model) {
  return {.name = model.name,
          .path = model.weights,
          .bytes = size_on_disk(model.weights) + size_on_disk(model.projector),
          .store = "Ollama"};
}

// LM Studio names its home in a file, and its settings may move the models out of that.
fs::path lm_studio_folder(const fs::path& user_home) {
  const fs::path pointer = user_home / ".lmstudio-home-pointer";
  const fs::path older = user_home / ".cache/lm-studio";
  fs::path home = is_present(older) ? older : user_home / ".lmstudio";
  try {
    if (is_present(pointer)) home = trimmed(read_text_file(pointer, kMiB));
    if (is_present(home / "settings.json")) return Metadata::read(home / "settings.json").text("downloadsFolder");
  } catch (const Error&) {
    return home / "models";
  }
  return home / "models";
}

// Its folders are OWNER/NAME, and hold the files of that repository of the hub.
std::vector<fs::path> lm_studio_repositories(const HubSettings& settings) {
  return entries_at_depth(lm_studio_folder(settings.home), 2);
}

std::string repository_at(const fs::path& folder) {
  return (folder.parent_path().filename() / folder.filename()).string();
}

StoredModel from_lm_studio(const SnapshotFolder& snapshot, const Variant& variant) {
  return {.name = ModelName{repository_at(snapshot.folder), variant.quant}.text(),
          .path = snapshot.path_of(variant),
          .bytes = snapshot.bytes_of(variant),
          .store = "LM Studio"};
}

bool same_but_for_case(std::string_view a, std::string_view b) { return lower_case(a) == lower_case(b); }

void check_runs(const OllamaModel& model, const Observer& runner) {
  if (!is_present(model.weights)) {
    fail(ErrorKind::io, "Ollama's {0} has lost its file {1}; `ollama pull {0}` restores it", model.name,
         model.weights.string());
  }
  if (!model.adapter.empty()) {
    fail(ErrorKind::model, "Ollama's {} is a model and a LoRA adapter; open it with -m {} --lora {}", model.name,
         model.weights.string(), model.adapter.string());
  }
  if (model.changes.empty()) return;
  runner.note(fmt::format("gemlet does not read {}'s Modelfile, so give its {} with each request", model.name,
                          fmt::join(model.changes, ", ")));
}

// The store of Ollama's service is closed to users outside its group.
void note_if_closed(const fs::path& store, const Observer& runner) {
  std::error_code error;
  const fs::directory_iterator manifests(store / "manifests", error);
  if (!error || error == std::errc::no_such_file_or_directory) return;
  runner.note(fmt::format("cannot look for Ollama's models in {}: {}", store.string(), error.message()));
}

// In Ollama's own registry, an owner need not be the one of that name on the hub. So a name of the hub finds such a
// model only with its tag, as `list` shows it.
std::optional<StoredModel> find_in_ollama(const std::string& name, const HubSettings& settings,
                                          const Observer* runner) {
  const bool is_hubs = name.find('/') != std::string::npos;
  for (const fs::path& store : settings.ollama_stores) {
    if (runner != nullptr && !is_hubs) note_if_closed(store, *runner);
    for (const OllamaModel& model : read_ollama_store(store)) {
      const bool is_latest = (model.is_from_hub || !is_hubs) && same_but_for_case(model.name, name + ":latest");
      if (!is_latest && !same_but_for_case(model.name, name)) continue;
      if (runner != nullptr) check_runs(model, *runner);
      return from_ollama(model);
    }
  }
  return std::nullopt;
}

std::optional<StoredModel> find_in_lm_studio(const ModelName& name, const HubSettings& settings) {
  for (const fs::path& folder : lm_studio_repositories(settings)) {
    if (!same_but_for_case(repository_at(folder), name.repository)) continue;
    const SnapshotFolder snapshot = SnapshotFolder::of(folder);
    const std::vector<Variant> variants = find_variants(snapshot.files);
    if (const Variant* variant = choose_variant(variants, name.quant)) return from_lm_studio(snapshot, *variant);
  }
  return std::nullopt;
}

}  // namespace

std::vector<StoredModel> list_other_stores(const HubSettings& settings) {
  std::vector<StoredModel> models;
  for (const fs::path& store : settings.ollama_stores) {
    for (const OllamaModel& model : read_ollama_store(store)) models.push_back(from_ollama(model));
  }
  for (const fs::path& folder : lm_studio_repositories(settings)) {
    const SnapshotFolder snapshot = SnapshotFolder::of(folder);
    for (const Variant& variant : find_variants(snapshot.files)) models.push_back(from_lm_studio(snapshot, variant));
  }
  std::erase_if(models, [](const StoredModel& model) { return !holds_gemma_4(model.path); });
  return models;
}

std::optional<StoredModel> find_in_other_stores(const std::string& model, const HubSettings& settings,
                                                const Observer* runner) {
  const std::optional<ModelName> name = parse_model_name(model);
  if (!name) return find_in_ollama(model, settings, runner);
  const std::optional<StoredModel> found = find_in_ollama(name->text(), settings, runner);
  return found ? found : find_in_lm_studio(*name, settings);
}

}  // namespace gemlet::hub
