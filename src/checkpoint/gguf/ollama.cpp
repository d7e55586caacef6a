#include "checkpoint/gguf/ollama.h"

#include <algorithm>

#include "checkpoint/metadata.h"
#include "checkpoint/model_file.h"
#include "checkpoint/model_paths.h"

namespace gemlet {
namespace {

namespace fs = std::filesystem;

std::string ollama_name_of(const fs::path& manifest) {
  const fs::path model = manifest.parent_path();
  const std::string owner = model.parent_path().filename().string();
  return fmt::format("{}{}:{}", owner == "library" ? "" : owner + "/", model.filename().string(),
                     manifest.filename().string());
}

// Published models state Gemma's own sampling, and the hub adds the markers that end a turn as stop strings.
void add_parameters(const Metadata& parameters, OllamaModel& model) {
  const std::map<std::string, std::string> usual{{"temperature", "1"}, {"top_k", "64"}, {"top_p", "0.95"}};
  for (const std::string& key : parameters.keys()) {
    const bool is_usual =
        usual.contains(key) ? parameters.equals(key, usual.at(key)) : key == "stop" && model.is_from_hub;
    if (!is_usual) model.changes.push_back(printable(key));
  }
}

OllamaModel read_manifest(const fs::path& store, const fs::path& manifest) {
  OllamaModel model{ollama_name_of(manifest)};
  const fs::path host = manifest.parent_path().parent_path().parent_path().filename();
  model.is_from_hub = host == "hf.co" || host == "huggingface.co";
  for (const Metadata& layer : Metadata::read(manifest).sections("layers")) {
    std::string blob = layer.text("digest");
    if (blob.find('/') != std::string::npos) layer.reject("digest", "it must be a hash");
    std::ranges::replace(blob, ':', '-');
    const auto is = [&](std::string_view type) {
      return layer.text("mediaType") == fmt::format("application/vnd.ollama.image.{}", type);
    };
    if (is("model")) model.weights = store / "blobs" / blob;
    if (is("projector")) model.projector = store / "blobs" / blob;
    if (is("adapter")) model.adapter = store / "blobs" / blob;
    if (is("system")) model.changes.emplace_back("system prompt");
    if (is("messages")) model.changes.emplace_back("messages");
    if (is("template") && !model.is_from_hub) model.changes.emplace_back("template");
    if (is("params") && is_present(store / "blobs" / blob))
      add_parameters(Metadata::read(store / "blobs" / blob), model);
  }
  return model;
}

// Only the first that fits applies, as some of Ollama's names mean other things in an mmproj. Its converter leaves
// the 26B's standardisation under the name that transformers has.
std::string mmproj_name_from_ollama(std::string name) {
  using Change = std::pair<std::string_view, std::string_view>;
  constexpr Change kStarts[] = {
      {"a.pre_encode.out.", "a.input_projection."}, {"mm.a.fc.", "a.pre_encode.out."}, {"model.vision_tower.", "v."}};
  constexpr Change kInAudioLayers[] = {{".ln1.", ".attn_pre_norm."},
                                       {".ln2.", ".attn_post_norm."},
                                       {".layer_pre_norm.", ".ln2."},
                                       {".linear_pos.", ".attn_k_rel."}};
  for (const auto& [theirs, usual] : kStarts) {
    if (name.starts_with(theirs)) return name.replace(0, theirs.size(), usual);
  }
  for (const auto& [theirs, usual] : kInAudioLayers) {
    const size_t at = name.find(theirs);
    if (name.starts_with("a.blk.") && at != std::string::npos) return name.replace(at, theirs.size(), usual);
  }
  return name;
}

}  // namespace

std::vector<OllamaModel> read_ollama_store(const fs::path& store) {
  std::vector<OllamaModel> models;
  for (const fs::path& manifest : entries_at_depth(store / "manifests", 4)) {
    try {
      OllamaModel model = read_manifest(store, manifest);
      if (!model.weights.empty()) models.push_back(std::move(model));
    } catch (const Error&) {
      continue;
    }
  }
  std::ranges::stable_sort(models, {}, &OllamaModel::name);
  return models;
}

fs::path ollama_projector_of(const fs::path& weights) {
  std::error_code ignored;
  const fs::path blob = fs::absolute(weights, ignored).lexically_normal();
  if (blob.parent_path().filename() != "blobs" || !blob.filename().string().starts_with("sha256-")) return {};
  for (const OllamaModel& model : read_ollama_store(blob.parent_path().parent_path())) {
    if (model.weights == blob && !model.projector.empty()) return model.projector;
  }
  return {};
}

RawTensors towers_from_ollama(const RawTensors& tensors) {
  RawTensors towers;
  for (const auto& [written, tensor] : tensors) {
    const std::string name = mmproj_name_from_ollama(written);
    if (name.starts_with("v.") || name.starts_with("a.") || name.starts_with("mm.")) towers[name] = tensor;
  }
  // Its converter keeps each bound as a tensor of its own too. Without those, the tower would run unclipped.
  if (towers.contains("v.clamp_data") && !towers.contains("v.blk.0.attn_q.input_min")) {
    refuse(
        towers.at("v.clamp_data").extent.file->path(),
        "it has the vision tower's bounds in v.clamp_data alone, which gemlet does not read; give --media an mmproj");
  }
  return towers;
}

}  // namespace gemlet
