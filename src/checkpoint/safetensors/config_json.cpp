#include "checkpoint/safetensors/config_json.h"

#include <charconv>

#include "checkpoint/config_rules.h"
#include "checkpoint/model_file.h"

namespace gemlet {
namespace {

Metadata text_section(const Metadata& root) { return root.has("text_config") ? root.section("text_config") : root; }

bool is_embedding_model(const Metadata& root) {
  const std::string type = root.text("model_type", "");
  return type == "embedding_gemma2" || type == "embedding_gemma2_text";
}

void check_architecture(const Metadata& root) {
  if (is_embedding_model(root)) return;
  const std::string type = root.text("model_type");
  for (const std::string_view known : {"gemma4", "gemma4_text", "gemma4_unified", "gemma4_unified_text"}) {
    if (type == known) return;
  }
  refuse_architecture(root.file(), type);
}

void check_unimplemented(const Metadata& settings) {
  settings.allow_only("attention_bias", {"false"});
  settings.allow_only("attn_logit_softcapping", {"0"});
  settings.allow_only("hidden_activation", {R"("gelu_pytorch_tanh")", R"("gelu_new")"});  // One function, two names.
  settings.allow_only("use_bidirectional_attention", {R"("vision")", "false"});
  settings.allow_only("rope_scaling", {"{}"});
  settings.allow_only("partial_rotary_factor", {"1"});  // Here it would reach the sliding layers too.
}

// Each changes what transformers' `generate` writes, unless it has this value.
void check_unimplemented_decoding(const Metadata& settings) {
  constexpr std::pair<std::string_view, std::string_view> kNeutralValues[] = {
      {"bad_words_ids", "[]"},
      {"begin_suppress_tokens", "[]"},
      {"encoder_no_repeat_ngram_size", "0"},
      {"encoder_repetition_penalty", "1"},
      {"epsilon_cutoff", "0"},
      {"eta_cutoff", "0"},
      {"exponential_decay_length_penalty", "[]"},
      {"forced_bos_token_id", "null"},
      {"guidance_scale", "1"},
      {"min_length", "0"},
      {"min_new_tokens", "0"},
      {"no_repeat_ngram_size", "0"},
      {"num_beams", "1"},
      {"sequence_bias", "[]"},
      {"stop_strings", "[]"},
      {"token_healing", "false"},
      {"top_h", "null"},
      {"typical_p", "1"},
      {"watermarking_config", "null"}};
  for (const auto& [key, neutral] : kNeutralValues) {
    if (!settings.has(key) || settings.equals(key, neutral)) continue;
    refuse(settings.file(), "it sets {}, which gemlet does not implement; remove that setting to generate without it",
           key);
  }
}

// For each layer, whether it slides. transformers makes the last layer a full one whatever the file says.
std::vector<bool> read_sliding_layers(const Metadata& text, int count) {
  std::vector<bool> sliding;
  for (const std::string& type : text.texts("layer_types")) {
    if (type != "sliding_attention" && type != "full_attention") {
      refuse(text.file(), "layer_types has {}, which gemlet does not implement; {}", printable(type), kReadableKinds);
    }
    sliding.push_back(type == "sliding_attention");
  }
  if (!text.has("layer_types")) {
    for (int index = 0; index < count; ++index) sliding.push_back(index % 6 != 5);
  }
  if (std::ssize(sliding) != count) text.reject("layer_types", fmt::format("it must list {} layers", count));
  sliding.back() = false;
  return sliding;
}

// The released files give the full layers' heads under "global" keys; transformers now saves per_layer_config instead.
void read_global_heads(const Metadata& text, bool embeds, LayerConfig& layer) {
  if (text.has("per_layer_config")) return;
  layer.head_dim = text.integer("global_head_dim", limits::kHeadDim, 512);
  if (layer.values_from_keys || embeds) {
    layer.kv_heads = text.integer("num_global_key_value_heads", limits::kHeads, embeds ? 1 : layer.kv_heads);
  }
}

void read_per_layer_heads(const Metadata& text, std::vector<LayerConfig>& layers) {
  const Metadata all = text.section("per_layer_config");
  for (const std::string& key : all.keys()) {
    size_t index = layers.size();
    const char* end = std::from_chars(key.data(), key.data() + key.size(), index).ptr;
    if (end != key.data() + key.size() || index >= layers.size()) all.reject(key, "there is no such layer");
    const Metadata own = all.section(key);
    for (const std::string& setting : own.keys()) {
      if (setting != "head_dim" && setting != "num_key_value_heads") own.allow_only(setting, {});
    }
    LayerConfig& layer = layers[index];
    layer.head_dim = own.integer("head_dim", limits::kHeadDim, layer.head_dim);
    layer.kv_heads = own.integer("num_key_value_heads", limits::kHeads, layer.kv_heads);
  }
}

void read_rope(const Metadata& text, bool embeds, LayerConfig& layer) {
  const bool sliding = layer.window > 0;
  double turning = sliding || embeds ? 1 : 0.25;  // The share of the pairs.
  layer.rope_base = sliding ? 1e4F : 1e6F;
  if (text.has("rope_parameters")) {
    const Metadata rope = text.section("rope_parameters").section(sliding ? "sliding_attention" : "full_attention");
    const std::string_view type_key = rope.has("rope_type") ? "rope_type" : "type";
    rope.allow_only(type_key, {R"("default")", R"("proportional")"});
    rope.allow_only("factor", {"1"});
    if (rope.text(type_key, "default") == "default") rope.allow_only("partial_rotary_factor", {"1"});
    turning = rope.number("partial_rotary_factor", 2.0 / layer.head_dim, 1, 1);
    layer.rope_base = read_rope_base(rope, "rope_theta");
  }
  layer.rotated_pairs = std::max(1, static_cast<int>(turning * layer.head_dim / 2));
}

std::vector<LayerConfig> read_layers(const Metadata& text, bool embeds, int count, int borrowers) {
  std::vector<LayerConfig> layers;
  for (const bool sliding : read_sliding_layers(text, count)) {
    const bool double_wide = text.flag("use_double_wide_mlp", false) && std::ssize(layers) >= count - borrowers;
    LayerConfig layer{.window = sliding ? text.integer("sliding_window", limits::kContext) : 0,
                      .head_dim = text.integer("head_dim", limits::kHeadDim, 256),
                      .kv_heads = text.integer("num_key_value_heads", limits::kHeads),
                      .values_from_keys = !sliding && text.flag("attention_k_eq_v", false),
                      .mlp_width = text.integer("intermediate_size", limits::kMlpWidth) * (double_wide ? 2 : 1)};
    if (!sliding) read_global_heads(text, embeds, layer);
    layers.push_back(layer);
  }
  read_per_layer_heads(text, layers);
  for (LayerConfig& layer : layers) read_rope(text, embeds, layer);
  return layers;
}

void read_generation_section(const Metadata& settings, const Config& config, GenerationDefaults& defaults) {
  if (!config.embeds()) check_unimplemented_decoding(settings);
  read_sampling(settings, {"temperature", "top_k", "top_p", "min_p", "repetition_penalty"}, defaults);
  if (!settings.flag("do_sample", true)) defaults.temperature = 0;
  if (settings.has("eos_token_id")) defaults.stop_ids = read_token_ids(settings, "eos_token_id", config);
  if (settings.has("suppress_tokens")) defaults.suppressed_ids = read_token_ids(settings, "suppress_tokens", config);
}

}  // namespace

Config read_config_json(const Metadata& root) {
  check_architecture(root);
  const Metadata text = text_section(root);
  check_unimplemented(root);
  check_unimplemented(text);
  const bool embeds = is_embedding_model(root);
  if (!embeds) text.allow_only("is_causal", {"true"});

  Config config{.vocabulary_size = text.integer("vocab_size", limits::kVocabulary),
                .hidden_size = text.integer("hidden_size", limits::kHiddenSize),
                .heads = text.integer("num_attention_heads", limits::kHeads),
                .max_context = text.integer("max_position_embeddings", limits::kContext, 131072),
                .rms_epsilon = read_epsilon(text, "rms_norm_eps"),
                .logit_cap = read_logit_cap(text, "final_logit_softcapping"),
                .value_norm = text.flag("use_value_norm", root.flag("use_value_norm", true)),
                .per_layer_width =
                    text.integer("hidden_size_per_layer_input", limits::kPerLayerWidth.or_zero(), embeds ? 512 : 0)};
  if (text.flag("enable_moe_block", false)) {
    const bool early_name = !text.has("moe_intermediate_size") && text.has("expert_intermediate_size");
    config.experts = text.integer("num_experts", limits::kExperts);
    config.experts_per_token = text.integer("top_k_experts", limits::kExpertsPerToken);
    config.expert_width =
        text.integer(early_name ? "expert_intermediate_size" : "moe_intermediate_size", limits::kMlpWidth);
  }
  // One writer of split directories drops the key. They hold the 26B, which has it.
  config.two_way_images = text.has("use_bidirectional_attention")
                              ? text.equals("use_bidirectional_attention", R"("vision")")
                              : root.has("streaming") && config.per_layer_width == 0;
  const int count = text.integer("num_hidden_layers", limits::kLayers);
  const int borrowers = text.integer("num_kv_shared_layers", {0, count - 1}, 0);
  config.layers = read_layers(text, embeds, count, borrowers);
  link_layers(root.file(), config, borrowers);
  if (embeds) make_embedding_model(root.file(), config, text.integer("embedding_dim", limits::kEmbeddingSize, 768));
  return config;
}

GenerationDefaults read_generation_json(const Metadata& root, const Config& config) {
  GenerationDefaults defaults;
  defaults.stop_ids = read_token_ids(root.has("eos_token_id") ? root : text_section(root), "eos_token_id", config);
  const std::filesystem::path file = root.file().parent_path() / "generation_config.json";
  read_generation_section(is_present(file) ? Metadata::read(file) : root.section("generation_config"), config,
                          defaults);
  return defaults;
}

}  // namespace gemlet
