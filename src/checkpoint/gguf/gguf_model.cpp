#include "checkpoint/gguf/gguf_model.h"

#include "checkpoint/config_rules.h"
#include "checkpoint/gguf/gguf_file.h"
#include "checkpoint/model_file.h"
#include "checkpoint/model_tensors.h"
#include "checkpoint/safetensors/sentence_transformers.h"

namespace gemlet {
namespace {

constexpr std::string_view kEmbeddingArchitecture = "gemma-embedding2";

bool is_embedding_gguf(const Metadata& keys) { return keys.text("general.architecture") == kEmbeddingArchitecture; }

// The keys of a model's settings start with the name of its architecture.
std::string model_key(const Metadata& keys, std::string_view name) {
  return fmt::format("{}.{}", keys.text("general.architecture"), name);
}

void check_gguf_architecture(const Metadata& keys) {
  if (const std::string type = keys.text("general.type", "model"); type == "adapter" || type == "imatrix") {
    refuse(keys.file(), "this is an {}, not a model; give the model's main GGUF file{}", type,
           type == "adapter" ? " to -m, and this to --lora" : "");
  }
  const std::string architecture = keys.text("general.architecture");
  if (architecture != "gemma4" && !is_embedding_gguf(keys)) refuse_architecture(keys.file(), architecture);
}

GgufFile read_gemma_gguf(const std::filesystem::path& path) {
  GgufFile gguf = read_first_gguf(path);
  check_gguf_architecture(gguf.metadata);
  return gguf;
}

void check_unimplemented_keys(const Metadata& keys) {
  keys.allow_only(model_key(keys, "rope.scaling.type"), {R"("none")"});
  keys.allow_only(model_key(keys, "rope.scaling.factor"), {"0", "1"});
  keys.allow_only(model_key(keys, "attn_logit_softcapping"), {"0"});
  keys.allow_only(model_key(keys, "attention.causal"), {is_embedding_gguf(keys) ? "false" : "true"});
  if (is_embedding_gguf(keys)) keys.allow_only(model_key(keys, "pooling_type"), {"1"});  // The mean.
}

// A key that holds one value for all layers, or one for each.
std::vector<int> read_per_layer(const Metadata& keys, std::string_view key, Range range, int count) {
  const std::vector<int64_t> values = keys.integers(key, range);
  if (values.size() == 1) return std::vector<int>(count, static_cast<int>(values[0]));
  if (std::ssize(values) != count) keys.reject(key, fmt::format("it must have a value for each of {} layers", count));
  return {values.begin(), values.end()};
}

// As config.json gives it. For a two-way model llama.cpp stores the distance that a query sees to both sides together.
int read_window(const Metadata& keys) {
  const int sides = is_embedding_gguf(keys) ? 2 : 1;
  return keys.integer(model_key(keys, "attention.sliding_window"), {sides, limits::kContext.most}) / sides;
}

// What all layers of one kind have in common. The keys of the sliding ones end in "_swa"; the full ones have no suffix.
LayerConfig read_layer_kind(const Metadata& keys, const std::string& suffix) {
  const int head_dim = keys.integer(model_key(keys, "attention.key_length" + suffix), limits::kHeadDim);
  keys.allow_only(model_key(keys, "attention.value_length" + suffix), {std::to_string(head_dim)});
  keys.allow_only(model_key(keys, "rope.dimension_count" + suffix), {std::to_string(head_dim)});
  const bool sliding = !suffix.empty();
  return {.window = sliding ? read_window(keys) : 0,
          .head_dim = head_dim,
          .rope_base = read_rope_base(keys, model_key(keys, "rope.freq_base" + suffix), sliding ? 1e4 : 1e6),
          .rotated_pairs = head_dim / 2};
}

// rope_freqs divides the frequencies of the full layers: by 1 for the pairs that turn, and by 1e30 for the rest.
int count_rotated_pairs(TensorSource& source, int head_dim) {
  const StoredTensor tensor = source.take("rope_freqs.weight", {head_dim / 2});
  const std::vector<float> divisors = tensor.read_values();
  const auto still = std::ranges::find_if(divisors, [](float divisor) { return divisor != 1; });
  if (still == divisors.begin() || !std::all_of(still, divisors.end(), [](float divisor) { return divisor > 1e20F; })) {
    refuse(tensor.data.file->path(), "tensor rope_freqs.weight rescales positions, which gemlet does not implement; {}",
           kReadableKinds);
  }
  return static_cast<int>(still - divisors.begin());
}

std::vector<LayerConfig> read_layers(const Metadata& keys, TensorSource& source, int count, int borrowers) {
  const std::vector<int> slides =
      read_per_layer(keys, model_key(keys, "attention.sliding_window_pattern"), {0, 1}, count);
  const std::vector<int> kv_heads =
      read_per_layer(keys, model_key(keys, "attention.head_count_kv"), limits::kHeads, count);
  const std::vector<int> widths =
      read_per_layer(keys, model_key(keys, "feed_forward_length"), limits::kMlpWidth, count);

  LayerConfig full;
  if (std::ranges::count(slides, 0) > 0) {
    full = read_layer_kind(keys, "");
    if (!is_embedding_gguf(keys)) full.rotated_pairs = count_rotated_pairs(source, full.head_dim);
  }
  // No key says that keys serve as values. If only some full layers lack attn_v, it is missing from those.
  full.values_from_keys = !is_embedding_gguf(keys);
  for (int index = 0; index < count - borrowers; ++index) {
    const auto has = [&](const char* name) { return source.has(fmt::format("blk.{}.{}.weight", index, name)); };
    if (!slides[index] && (has("attn_v") || has("attn_qkv"))) full.values_from_keys = false;
  }

  std::vector<LayerConfig> layers;
  for (int index = 0; index < count; ++index) {
    LayerConfig& layer = layers.emplace_back(slides[index] ? read_layer_kind(keys, "_swa") : full);
    layer.kv_heads = kv_heads[index];
    layer.mlp_width = widths[index];
  }
  return layers;
}

// No key is sure to give it, and a file need hold no vocabulary.
int count_embeddings(const TensorSource& source) {
  const RawTensor& table = source.peek("token_embd.weight");
  if (table.shape.size() != 2 || table.shape[0] < 1 || table.shape[0] > limits::kVocabulary.most) {
    refuse_damaged(table.extent.file->path(), "tensor token_embd.weight has shape {}, but must have 1 to {} rows",
                   describe_shape(table.shape), limits::kVocabulary.most);
  }
  return static_cast<int>(table.shape[0]);
}

Config read_config(const Metadata& keys, TensorSource& source) {
  check_unimplemented_keys(keys);
  Config config{.vocabulary_size = count_embeddings(source),
                .hidden_size = keys.integer(model_key(keys, "embedding_length"), limits::kHiddenSize),
                .heads = keys.integer(model_key(keys, "attention.head_count"), limits::kHeads),
                .max_context = keys.integer(model_key(keys, "context_length"), limits::kContext),
                .rms_epsilon = read_epsilon(keys, model_key(keys, "attention.layer_norm_rms_epsilon")),
                .logit_cap = read_logit_cap(keys, model_key(keys, "final_logit_softcapping")),
                .value_norm = keys.flag(model_key(keys, "attention.value_norm"), true),
                .per_layer_width = keys.integer(model_key(keys, "embedding_length_per_layer_input"),
                                                limits::kPerLayerWidth.or_zero(), 0),
                .experts = keys.integer(model_key(keys, "expert_count"), limits::kExperts.or_zero(), 0)};
  config.two_way_images = config.per_layer_width == 0;  // No key says so, but it is true of all five sizes.
  const int count = keys.integer(model_key(keys, "block_count"), limits::kLayers);
  if (config.experts > 0) {
    config.experts_per_token = keys.integer(model_key(keys, "expert_used_count"), limits::kExpertsPerToken);
    config.expert_width =
        read_per_layer(keys, model_key(keys, "expert_feed_forward_length"), limits::kMlpWidth, count)[0];
  }
  const int borrowers = keys.integer(model_key(keys, "attention.shared_kv_layers"), {0, count - 1}, 0);
  config.layers = read_layers(keys, source, count, borrowers);
  link_layers(keys.file(), config, borrowers);
  if (is_embedding_gguf(keys)) {
    make_embedding_model(keys.file(), config,
                         keys.integer(model_key(keys, "embedding_length_out"), limits::kEmbeddingSize));
  }
  return config;
}

GenerationDefaults read_generation(const Metadata& keys, const Config& config) {
  GenerationDefaults defaults;
  read_sampling(keys,
                {"general.sampling.temp", "general.sampling.top_k", "general.sampling.top_p", "general.sampling.min_p",
                 "general.sampling.penalty_repeat"},
                defaults);
  for (const std::string name : {"eos_token_id", "eos_token_ids", "eot_token_id", "eom_token_id"}) {
    for (const int32_t id : read_token_ids(keys, "tokenizer.ggml." + name, config)) {
      if (std::ranges::count(defaults.stop_ids, id) == 0) defaults.stop_ids.push_back(id);
    }
  }
  defaults.suppressed_ids = read_token_ids(keys, "tokenizer.ggml.suppress_tokens", config);
  return defaults;
}

// Some of Ollama's files have another name for the router's scale of each expert.
std::string listed_gguf_name(const TensorSource& source, const std::string& name) {
  constexpr std::string_view kUsual = "ffn_down_exps.scale";
  if (!name.ends_with(kUsual) || source.has(name)) return name;
  const std::string other = name.substr(0, name.size() - kUsual.size()) + "ffn_gate_inp.per_expert_scale";
  return source.has(other) ? other : name;
}

}  // namespace

void check_gguf_keys(const Metadata& keys) {
  check_gguf_architecture(keys);
  check_unimplemented_keys(keys);
}

Checkpoint open_gguf_model(const std::filesystem::path& path) {
  const GgufFile first = read_gemma_gguf(path);
  Checkpoint checkpoint{first.file->path(), "GGUF"};
  RawTensors tensors = read_gguf_tensors(first);
  if (tensors.empty()) refuse(checkpoint.path, "the file holds no weights; give the model's main GGUF file");
  TensorSource source(checkpoint.path, std::move(tensors), "blk.");
  checkpoint.holds_towers = source.has("mm.input_projection.weight") || source.has("mm.a.input_projection.weight");
  checkpoint.config = read_config(first.metadata, source);
  checkpoint.generation = read_generation(first.metadata, checkpoint.config);
  if (checkpoint.config.embeds()) checkpoint.task_prompts = published_task_prompts();
  collect_tensors(
      {[&](const TensorSpec& spec) { return source.has(spec.gguf_name); },
       [&](const TensorSpec& spec) { return source.take(listed_gguf_name(source, spec.gguf_name), spec.shape); }},
      checkpoint);
  const Config& config = checkpoint.config;
  if (source.has("output.weight")) {  // An embedding model's is its projection, and has been taken.
    checkpoint.tensors["lm_head"] = source.take("output.weight", {config.vocabulary_size, config.hidden_size});
  }
  source.refuse_leftovers();
  source.refuse_additions();
  if (!config.embeds())
    checkpoint.chat_template = classify_template(first.metadata.text("tokenizer.chat_template", ""));
  return checkpoint;
}

Vocabulary read_gguf_vocabulary(const std::filesystem::path& path) {
  const GgufFile gguf = read_gemma_gguf(path);
  const Metadata& keys = gguf.metadata;
  // Ollama calls the same BPE "llama", and says "gemma4" of the pre-tokenizer.
  if (keys.text("tokenizer.ggml.pre", "") != "gemma4") keys.allow_only("tokenizer.ggml.model", {R"("gemma4")"});
  keys.allow_only("tokenizer.ggml.model", {R"("gemma4")", R"("llama")"});
  keys.allow_only("tokenizer.ggml.add_space_prefix", {"false"});

  Vocabulary vocabulary{keys.file()};
  gguf.for_each_string("tokenizer.ggml.tokens", [&](std::string_view piece) { vocabulary.pieces.push_back(piece); });
  if (vocabulary.pieces.size() == 0 || vocabulary.pieces.size() > limits::kVocabulary.most) {
    keys.reject("tokenizer.ggml.tokens", fmt::format("a vocabulary has 1 to {} pieces", limits::kVocabulary.most));
  }
  gguf.for_each_string("tokenizer.ggml.merges", [&](std::string_view merge) { vocabulary.add_merge(merge); });

  constexpr int32_t kControl = 3;
  constexpr int32_t kUserDefined = 4;
  const std::vector<int32_t> types = gguf.read_int32s("tokenizer.ggml.token_type");
  if (types.size() != vocabulary.pieces.size()) keys.reject("tokenizer.ggml.token_type", "each token must have one");
  for (int32_t id = 0; id < std::ssize(types); ++id) {
    // llama.cpp's converter makes special tokens control ones, and others, which are normalized, user-defined.
    if (types[id] == kControl || types[id] == kUserDefined) vocabulary.add_token({id, types[id] == kUserDefined});
  }
  return vocabulary;
}

}  // namespace gemlet
