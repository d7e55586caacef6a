// From a folder with a config, a tokenizer and tables, but no layers, to an Engine.
#include "checkpoint/model_file.h"
#include "checkpoint/safetensors/config_json.h"
#include "checkpoint/stored_array.h"
#include "engine/engine_state.h"
#include "engine/outside/outside_loop.h"

namespace gemlet {
namespace {

Checkpoint read_outside_config(const std::filesystem::path& folder) {
  if (!is_present(folder / "config.json")) {
    refuse(folder, "there is no config.json; copy it here from the model, with the tokenizer's files");
  }
  const Metadata root = Metadata::read(folder / "config.json");
  Checkpoint checkpoint{folder, "graphs", read_config_json(root)};
  const Config& config = checkpoint.config;
  if (config.embeds() || config.per_layer_width == 0 || config.two_way_images || config.experts > 0) {
    refuse(root.file(), "only models of the kind of E2B and E4B run on an outside decoder");
  }
  checkpoint.generation = read_generation_json(root, config);
  checkpoint.chat_template = read_chat_template(folder);
  return checkpoint;
}

StoredTensor open_npy_table(const std::filesystem::path& folder, const std::string& name, int rows, int cols) {
  const std::filesystem::path path = folder / (name + ".weight.npy");
  if (!is_present(path)) refuse(path, "the table is missing; `gemlet convert --npy` writes it");
  const StoredArray array = open_npy(path);
  const Shape shape = without_leading_ones({rows, cols});
  if (without_leading_ones(array.shape) != shape) {
    refuse(path, "its shape is {}, where config.json calls for {}", describe_shape(array.shape), describe_shape(shape));
  }
  for (const Encoding encoding : {Encoding::f32, Encoding::f16, Encoding::bf16}) {
    const WeightFormat format{encoding};
    if (array.type == format.name() && !array.column_major) return {format, 1, rows, cols, array.extent};
  }
  refuse(path, "a table must hold float32, float16 or bfloat16, row by row; `gemlet convert --npy` writes such a one");
}

void check_outside_settings(const OutsideLimits& limits, const Options& options) {
  if (!options.lora.empty() || !options.named_loras.empty() || !options.cache_dir.empty() || !options.media.empty() ||
      !options.vision_model.empty()) {
    fail(ErrorKind::usage, "an outside decoder takes none of --lora, --cache-dir, --media and --vision-model");
  }
  if (limits.context < 1) fail(ErrorKind::usage, "a decoder's context cannot be {}", limits.context);
}

}  // namespace

OutsideLayout read_outside_layout(const std::filesystem::path& folder) {
  const Config config = read_outside_config(folder).config;
  OutsideLayout layout{config.hidden_size, config.per_layer_width, config.vocabulary_size};
  for (const LayerConfig& layer : config.layers) {
    layout.layers.push_back({layer.window, layer.kv_heads * layer.head_dim, layer.kv_donor});
  }
  return layout;
}

Engine open_outside(const std::filesystem::path& folder, std::shared_ptr<OutsideDecoder> decoder,
                    const OutsideLimits& limits, Options options) {
  check_outside_settings(limits, options);
  options.device = Device::cpu;
  options.kv = "16";
  options.draft = "off";

  Checkpoint checkpoint = read_outside_config(folder);
  Config& config = checkpoint.config;
  config.max_context = std::min(config.max_context, limits.context);
  const int per_layer = config.layer_count() * config.per_layer_width;

  // In the checkpoint the embeddings would count as the head, which has to fit in memory.
  const StoredTensor embeddings =
      open_npy_table(folder, "model.embed_tokens", config.vocabulary_size, config.hidden_size);
  const auto add_table = [&](const std::string& name, int rows, int cols) {
    checkpoint.tensors[name] = open_npy_table(folder, name, rows, cols);
  };
  add_table("embed_tokens_per_layer", config.vocabulary_size, per_layer);
  add_table("per_layer_model_projection", per_layer, config.hidden_size);
  add_table("per_layer_projection_norm", 1, config.per_layer_width);

  auto state = std::make_unique<Engine::State>(std::move(checkpoint), options);
  state->setup.watch().add(ModelWatch::Part::text, embeddings.data.file);
  state->media.use_outside_towers(limits);
  state->outside = std::make_unique<OutsideModel>(state->setup, embeddings, std::move(decoder), limits);
  state->loop = std::make_unique<OutsideLoop>(state->setup, *state->outside, state->turns);
  state->is_loaded = true;
  return Engine(std::move(state));
}

}  // namespace gemlet
