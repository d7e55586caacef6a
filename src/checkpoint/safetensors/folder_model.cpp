#include "checkpoint/safetensors/folder_model.h"

#include "checkpoint/model_file.h"
#include "checkpoint/model_paths.h"
#include "checkpoint/quantizers/quantizers.h"
#include "checkpoint/quantizers/repack.h"
#include "checkpoint/safetensors/config_json.h"
#include "checkpoint/safetensors/expert_file.h"
#include "checkpoint/safetensors/safetensors.h"
#include "checkpoint/safetensors/sentence_transformers.h"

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

RawTensors read_split_directory(const Metadata& streaming, const Config& config) {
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

// Some of ModelOpt's files put the experts in a module "moe", as vLLM does.
RawTensors without_moe_module(RawTensors tensors) {
  constexpr std::string_view kModule = ".moe";
  RawTensors renamed;
  while (!tensors.empty()) {
    auto entry = tensors.extract(tensors.begin());
    if (const size_t at = entry.key().find(".moe.experts."); at != std::string::npos)
      entry.key().erase(at, kModule.size());
    renamed.insert(std::move(entry));
  }
  return renamed;
}

// The weight of one expert, where they are stored one by one: "layers.3.experts.17.up_proj.weight".
std::string expert_weight(std::string stack, int expert) {
  return stack.insert(stack.rfind('.'), fmt::format(".{}", expert)) + ".weight";
}

StoredTensor take_each_expert(TensorSource& source, const Metadata& quantization, const std::string& stack,
                              const Shape& shape) {
  std::vector<StoredTensor> experts;
  for (int expert = 0; expert < shape[0]; ++expert) {
    const StoredTensor& taken =
        experts.emplace_back(take_weight(source, quantization, expert_weight(stack, expert), {shape[1], shape[2]}));
    if (taken.format == experts.front().format) continue;
    refuse(taken.data.file->path(), "the experts of {} are in different formats, {} and {}; {}", stack,
           experts.front().format.name(), taken.format.name(), kReadableKinds);
  }
  return stack_experts(experts);
}

// The module of the output head, from Hugging Face or MLX; empty if the files have none.
std::string find_head(const TensorSource& source) {
  for (std::string module : {"lm_head", "language_model.lm_head", "model.language_model.lm_head"}) {
    if (has_weight(source, module + ".weight")) return module;
  }
  return "";
}

// transformers applies an adapter that it finds in a model's folder.
void refuse_adapter(const fs::path& folder) {
  for (const char* name : {"adapter_model.safetensors", "adapter_model.bin"}) {
    if (!is_present(folder / name) || !is_present(folder / "adapter_config.json")) continue;
    refuse(folder / name,
           "this is an adapter, not a model; keep it in a folder of its own and give that to --lora, or merge it into "
           "the model with PEFT's merge_and_unload");
  }
}

}  // namespace

Checkpoint open_folder_model(const fs::path& folder) {
  refuse_adapter(folder);
  if (!is_present(folder / "config.json")) {
    refuse(folder, "the folder has no config.json and no .gguf file; give the folder that holds the model's files");
  }
  const Metadata root = Metadata::read(folder / "config.json");
  Checkpoint checkpoint{folder, "safetensors", read_config_json(root)};
  checkpoint.generation = read_generation_json(root, checkpoint.config);
  const Config& config = checkpoint.config;
  if (config.embeds()) {
    read_sentence_transformers(folder, checkpoint);
  } else {
    checkpoint.chat_template = read_chat_template(folder);
  }
  const Metadata quantization = read_quantization(root);

  const bool is_split = root.has("streaming");
  RawTensors tensors =
      is_split ? read_split_directory(root.section("streaming"), checkpoint.config) : read_safetensors_folder(folder);
  const std::string prefix = find_prefix(tensors);
  TensorSource source(folder, without_moe_module(std::move(tensors)), prefix + "layers.");
  if (quantization.has("quant_method")) checkpoint.container = quantizer_name(quantization);

  const auto has_each_expert = [&](const TensorSpec& spec) {
    return spec.shape.size() == 3 && has_weight(source, expert_weight(prefix + spec.name, 0));
  };
  const auto has = [&](const TensorSpec& spec) {
    return has_weight(source, prefix + spec.hf_name) || source.has(prefix + mlx_module(spec.name) + ".weight") ||
           has_each_expert(spec);
  };
  const auto take_module = [&](const std::string& module, const std::string& bare_name, const Shape& shape) {
    const std::string weight = module + ".weight";
    const bool is_mlx = is_mlx_weight(source, weight);
    if (is_mlx) checkpoint.container = "MLX";
    return take_weight(source, quantization, is_mlx || has_weight(source, weight) ? weight : bare_name, shape);
  };
  // As in transformers: a head is used whatever the config says, and of two tensors that are tied either stands for
  // both.
  const bool is_tied = config.embeds() || root.flag("tie_word_embeddings", true);
  const auto take = [&](const TensorSpec& spec) {
    if (has_each_expert(spec)) return take_each_expert(source, quantization, prefix + spec.name, spec.shape);
    const bool takes_head = spec.name == "embed_tokens" && is_tied && !has(spec) && !find_head(source).empty();
    return take_module(takes_head ? find_head(source) : prefix + mlx_module(spec.name), prefix + spec.hf_name,
                       spec.shape);
  };
  collect_tensors({has, take}, checkpoint);
  if (const std::string head = find_head(source); !head.empty() && !config.embeds()) {
    checkpoint.tensors["lm_head"] = take_module(head, head, {config.vocabulary_size, config.hidden_size});
  }
  source.refuse_leftovers();
  source.refuse_additions();
  if (!is_tied && !checkpoint.has_own_head()) root.reject("tie_word_embeddings", "the weights have no lm_head.weight");
  if (is_split) checkpoint.container = "split directory";
  return checkpoint;
}

}  // namespace gemlet
