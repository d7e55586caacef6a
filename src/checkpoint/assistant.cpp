#include "checkpoint/assistant.h"

#include "checkpoint/config_rules.h"
#include "checkpoint/gguf/gguf_file.h"
#include "checkpoint/model_file.h"
#include "checkpoint/model_paths.h"
#include "checkpoint/quantizers/quantizers.h"
#include "checkpoint/safetensors/safetensors.h"

namespace gemlet {
namespace {

namespace fs = std::filesystem;

// What an assistant decides for itself. The rest of its config follows from reading another model's keys.
struct Outline {
  int target_hidden_size = 0;
  int hidden_size = 0;
  int heads = 0;
  int mlp_width = 0;
  float rms_epsilon = 0;
  std::vector<bool> sliding;  // For each layer.
};

[[noreturn]] void refuse_pairing(const fs::path& path, const std::string& reason) {
  refuse(path, "this assistant is for another model, as {}; use the one of the same size, or --draft lookup", reason);
}

void require_assistant(const fs::path& path, const std::string& type, std::initializer_list<std::string_view> known) {
  if (std::ranges::count(known, type) > 0) return;
  refuse(path, "the architecture is {}, but an assistant's is {}; use the model's own assistant, or --draft lookup",
         printable(type), *known.begin());
}

// The target's last layer of that kind with keys of its own.
int find_donor(const fs::path& path, const Config& target, bool sliding) {
  for (int index = target.kv_owner_count() - 1; index >= 0; --index) {
    if ((target.layers[index].window > 0) == sliding) return index;
  }
  refuse_pairing(path, fmt::format("the model has no {} layer", sliding ? "sliding" : "full-attention"));
}

AssistantCheckpoint pair_with(const Config& target, const fs::path& path, const Outline& outline) {
  if (outline.target_hidden_size != target.hidden_size) {
    refuse_pairing(path, fmt::format("it takes a hidden size of {} and the model has {}", outline.target_hidden_size,
                                     target.hidden_size));
  }
  AssistantCheckpoint assistant;
  assistant.model.path = path;
  Config& config = assistant.model.config = {.vocabulary_size = target.vocabulary_size,
                                             .hidden_size = outline.hidden_size,
                                             .heads = outline.heads,
                                             .max_context = target.max_context,
                                             .rms_epsilon = outline.rms_epsilon};
  for (const bool sliding : outline.sliding) {
    const int donor = assistant.donors.emplace_back(find_donor(path, target, sliding));
    LayerConfig& layer = config.layers.emplace_back(target.layers[donor]);
    layer.kv_donor = -1;  // None of this model's layers.
    layer.mlp_width = outline.mlp_width;
    if (config.heads % layer.kv_heads != 0) {
      refuse_pairing(path, fmt::format("its {} heads cannot share {} KV heads", config.heads, layer.kv_heads));
    }
  }
  return assistant;
}

void check_vocabulary(const fs::path& path, const RawTensor& head, const Config& target) {
  if (head.shape.empty() || head.shape[0] == target.vocabulary_size) return;
  refuse_pairing(path, fmt::format("it has {} tokens and the model has {}", head.shape[0], target.vocabulary_size));
}

// `take` finds a matrix by its Hugging Face name, less ".weight".
template <class Take>
void add_projections(Checkpoint& model, const Config& target, const Take& take) {
  const int64_t hidden = model.config.hidden_size;
  model.tensors["pre_projection"] = take("pre_projection", {hidden, 2 * int64_t{target.hidden_size}});
  model.tensors["post_projection"] = take("post_projection", {target.hidden_size, hidden});
}

Outline outline_from_json(const Metadata& root) {
  const Metadata text = root.section("text_config");
  Outline outline{.target_hidden_size = root.integer("backbone_hidden_size", limits::kHiddenSize),
                  .hidden_size = text.integer("hidden_size", limits::kHiddenSize),
                  .heads = text.integer("num_attention_heads", limits::kHeads),
                  .mlp_width = text.integer("intermediate_size", limits::kMlpWidth),
                  .rms_epsilon = read_epsilon(text, "rms_norm_eps")};
  for (const std::string& type : text.texts("layer_types")) outline.sliding.push_back(type == "sliding_attention");
  if (std::ssize(outline.sliding) != text.integer("num_hidden_layers", limits::kLayers)) {
    text.reject("layer_types", "it must list every layer");
  }
  return outline;
}

// Google stores 64-bit ids, and MLX 32-bit ones.
std::vector<int32_t> read_token_ordering(const RawTensor& raw, int vocabulary_size) {
  const File& file = *raw.extent.file;
  const size_t width = raw.type == "I64" ? 8 : 4;
  if ((raw.type != "I64" && raw.type != "I32" && raw.type != "U32") || raw.bytes != width * vocabulary_size) {
    refuse_damaged(file.path(), "its token ordering is {} {}, not {} integers", printable(raw.type),
                   printable(describe_shape(raw.shape)), vocabulary_size);
  }
  const std::string bytes = read_string(file, raw.extent.offset, raw.bytes);
  std::vector<int32_t> ids(vocabulary_size);
  for (size_t i = 0; i < ids.size(); ++i) {
    const int64_t id = width == 8 ? load_unaligned<int64_t>(&bytes[8 * i]) : load_unaligned<int32_t>(&bytes[4 * i]);
    if (id < 0 || id >= vocabulary_size) refuse_damaged(file.path(), "its token ordering has the id {}", id);
    ids[i] = static_cast<int32_t>(id);
  }
  return ids;
}

AssistantCheckpoint open_folder(const fs::path& folder, const Config& target) {
  const Metadata root = Metadata::read(folder / "config.json");
  require_assistant(folder, root.text("model_type"), {"gemma4_assistant", "gemma4_unified_assistant"});
  AssistantCheckpoint assistant = pair_with(target, folder, outline_from_json(root));
  Checkpoint& model = assistant.model;
  model.container = "safetensors";

  const Metadata quantization = read_quantization(root);
  TensorSource source(folder, read_safetensors_folder(folder), "model.layers.");
  check_vocabulary(folder, source.peek(codes_name(source, "model.embed_tokens.weight")), target);
  const auto take = [&](const std::string& module, const Shape& shape) {
    const std::string name = source.has(module) ? module : module + ".weight";
    if (is_mlx_weight(source, name)) model.container = "MLX";
    return take_weight(source, quantization, name, shape);
  };
  collect_tensors({[&](const TensorSpec& spec) { return source.has("model." + spec.hf_name); },
                   [&](const TensorSpec& spec) { return take("model." + spec.name, spec.shape); }},
                  model);
  if (has_weight(source, "lm_head.weight") || !root.flag("tie_word_embeddings", true)) {
    model.tensors["embed_tokens"] = take("lm_head", {target.vocabulary_size, model.config.hidden_size});
  }
  add_projections(model, target, take);
  source.refuse_leftovers();

  if (root.flag("use_ordered_embeddings", false)) {
    const int centroids = root.integer("num_centroids", {1, target.vocabulary_size}, 2048);
    if (target.vocabulary_size % centroids != 0) root.reject("num_centroids", "it must divide the vocabulary");
    model.tensors["centroids"] = take("masked_embedding.centroids", {centroids, model.config.hidden_size});
    assistant.chosen_centroids = root.integer("centroid_intermediate_top_k", {1, centroids}, std::min(32, centroids));
    assistant.token_ordering =
        read_token_ordering(source.peek("masked_embedding.token_ordering"), target.vocabulary_size);
  }
  return assistant;
}

Outline outline_from_gguf(const Metadata& keys) {
  const auto key = [](const char* name) { return std::string("gemma4-assistant.") + name; };
  const std::vector<int64_t> widths = keys.integers(key("feed_forward_length"), limits::kMlpWidth);
  if (widths.empty()) keys.reject(key("feed_forward_length"), "it must be a width");
  const std::vector<int64_t> slides = keys.integers(key("attention.sliding_window_pattern"), {0, 1});
  if (std::ssize(slides) != keys.integer(key("block_count"), limits::kLayers)) {
    keys.reject(key("attention.sliding_window_pattern"), "it must list every layer");
  }
  return {.target_hidden_size = keys.integer(key("embedding_length_out"), limits::kHiddenSize),
          .hidden_size = keys.integer(key("embedding_length"), limits::kHiddenSize),
          .heads = keys.integer(key("attention.head_count"), limits::kHeads),
          .mlp_width = static_cast<int>(widths.front()),
          .rms_epsilon = read_epsilon(keys, key("attention.layer_norm_rms_epsilon")),
          .sliding = std::vector<bool>(slides.begin(), slides.end())};
}

// llama.cpp's converter leaves the centroids out, so a GGUF's head is always read whole.
AssistantCheckpoint open_gguf(const fs::path& path, const Config& target) {
  const GgufFile gguf = read_first_gguf(path);
  require_assistant(path, gguf.metadata.text("general.architecture"), {"gemma4-assistant"});
  AssistantCheckpoint assistant = pair_with(target, path, outline_from_gguf(gguf.metadata));
  assistant.model.container = "GGUF";

  TensorSource source(path, read_gguf_tensors(gguf), "blk.");
  check_vocabulary(path, source.peek("token_embd.weight"), target);
  collect_tensors({[&](const TensorSpec& spec) { return source.has(spec.gguf_name); },
                   [&](const TensorSpec& spec) { return source.take(spec.gguf_name, spec.shape); }},
                  assistant.model);
  if (source.has("output.weight")) {
    assistant.model.tensors["embed_tokens"] =
        source.take("output.weight", {target.vocabulary_size, assistant.model.config.hidden_size});
  }
  add_projections(assistant.model, target, [&](const std::string& name, const Shape& shape) {
    return source.take("nextn." + name + ".weight", shape);
  });
  source.refuse_leftovers();
  return assistant;
}

}  // namespace

AssistantCheckpoint open_assistant(const fs::path& path, const Checkpoint& target) {
  const ModelLocation location = locate_model(path);
  return location.is_gguf ? open_gguf(location.path, target.config) : open_folder(location.path, target.config);
}

bool is_assistant_architecture(std::string_view name) {
  return name == "gemma4_assistant" || name == "gemma4_unified_assistant" || name == "gemma4-assistant";
}

std::vector<fs::path> assistants_beside(const Checkpoint& target) {
  const bool is_gguf = target.container == "GGUF";
  fs::path model = fs::absolute(target.path).lexically_normal();
  if (!model.has_filename()) model = model.parent_path();
  const fs::path folder = is_gguf ? model.parent_path() : model;

  std::vector<fs::path> found = {folder / "assistant", model.string() + "-assistant"};
  if (is_gguf) found.emplace_back(fs::path(model).replace_extension().string() + "-assistant");
  std::erase_if(found, [](const fs::path& path) { return !is_present(path); });
  if (!is_gguf) return found;

  std::error_code unlistable;  // The model itself may be readable all the same.
  if (fs::directory_iterator(folder, unlistable) == fs::directory_iterator()) return found;
  for (const fs::path& file : files_in(folder, ".gguf")) {
    if (file != model && is_named_like_an_assistant(file)) found.push_back(file);
  }
  return found;
}

}  // namespace gemlet
