#include "checkpoint/folder_model.h"

#include "checkpoint/config_json.h"
#include "checkpoint/expert_file.h"
#include "checkpoint/mlx_affine.h"
#include "checkpoint/model_file.h"
#include "checkpoint/model_paths.h"
#include "checkpoint/safetensors.h"
#include "checkpoint/sentence_transformers.h"

namespace gemlet {
namespace {

namespace fs = std::filesystem;

// What the names of the text tensors start with: from Hugging Face, MLX, a text-only save, or a split directory.
std::string find_prefix(const RawTensors& tensors) {
  for (std::string prefix : {"model.language_model.", "language_model.model.", "model.", "language_model.", ""}) {
    const auto next = tensors.lower_bound(prefix + "layers.");
    if (next != tensors.end() && next->first.starts_with(prefix + "layers.")) return prefix;
  }
  return "model.language_model.";
}

RawTensors read_split_directory(const Settings& streaming, const Config& config) {
  RawTensors tensors = read_safetensors(path_beside(streaming, "pinned_file"));
  const std::string prefix = find_prefix(tensors);
  const fs::path folder = path_beside(streaming, "expert_dir");
  for (int layer = 0; layer < config.layer_count() && config.experts > 0; ++layer) {
    // Where layer_XX.bin was a link to moe_layer_XX.bin, a copy of the folder may have lost it.
    const fs::path plain = folder / fmt::format("layer_{:02}.bin", layer);
    const fs::path target = folder / fmt::format("moe_layer_{:02}.bin", layer);
    add_tensors(tensors, read_expert_file(is_present(target) ? target : plain, prefix, layer, config.experts));
  }
  return tensors;
}

// The module that holds a tensor if MLX wrote it.
std::string mlx_module(std::string name) {
  constexpr std::string_view kExperts = ".experts.";
  const size_t found = name.find(kExperts);
  return found == std::string::npos ? name : name.insert(found + kExperts.size(), "switch_glu.");
}

}  // namespace

Checkpoint open_folder_model(const fs::path& folder) {
  if (!is_present(folder / "config.json")) {
    refuse(folder, "the folder has no config.json and no .gguf file; give the folder that holds the model's files");
  }
  const Settings root = Settings::read(folder / "config.json");
  Checkpoint checkpoint{folder, "safetensors", read_config_json(root)};
  checkpoint.generation = read_generation_json(root, checkpoint.config);
  if (checkpoint.config.embeds()) read_sentence_transformers(folder, checkpoint);
  const Settings quantization = read_mlx_quantization(root);

  const bool is_split = root.has("streaming");
  RawTensors tensors =
      is_split ? read_split_directory(root.section("streaming"), checkpoint.config) : read_safetensors_folder(folder);
  const std::string prefix = find_prefix(tensors);
  TensorSource source(folder, std::move(tensors), prefix + "layers.");

  const auto has = [&](const TensorSpec& spec) {
    return source.has(prefix + spec.hf_name) || source.has(prefix + mlx_module(spec.name) + ".weight");
  };
  const auto take = [&](const TensorSpec& spec) {
    const std::string module = prefix + mlx_module(spec.name);
    const bool has_weight = source.has(module + ".weight");
    if (source.has(module + ".scales") || (has_weight && source.peek(module + ".weight").type == "U32")) {
      checkpoint.container = "MLX";
      return take_mlx_module(source, quantization, module, spec.shape);
    }
    return source.take(has_weight ? module + ".weight" : prefix + spec.hf_name, spec.shape);
  };
  collect_tensors({has, take}, checkpoint);
  source.refuse_leftovers();
  if (is_split) checkpoint.container = "split directory";
  return checkpoint;
}

}  // namespace gemlet
