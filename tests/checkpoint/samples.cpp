#include "checkpoint/samples.h"

#include <fmt/format.h>

#include <array>

namespace gemlet {
namespace {

constexpr int kVocabulary = 8;
constexpr int kLayers = 3;

struct Weight {
  std::string name;
  std::string gguf_name;
  std::vector<int64_t> shape;
  std::vector<int> codes;  // 0 to 3, so that every format holds them exactly. The value is 2 * code - 3.
};

std::vector<Weight> weights_of(const Sample& sample) {
  const Config config = sample.config();
  const int64_t h = sample.hidden;
  const int64_t p = sample.per_layer_width;
  const int64_t e = sample.experts;
  std::vector<Weight> weights;
  std::string scope;
  std::string gguf_scope;
  uint32_t noise = 1;
  const auto add = [&](const std::string& name, const std::string& gguf_name, const std::vector<int64_t>& shape) {
    int64_t count = 1;
    for (const int64_t size : shape) count *= size;
    std::vector<int> codes(count);
    for (int& code : codes) code = static_cast<int>((noise = noise * 1664525 + 1013904223) >> 30);
    weights.push_back(
        {scope + name, gguf_scope + gguf_name + (gguf_name.ends_with(".scale") ? "" : ".weight"), shape, codes});
  };

  add("embed_tokens", "token_embd", {kVocabulary, h});
  add("norm", "output_norm", {h});
  if (p > 0) {
    add("embed_tokens_per_layer", "per_layer_token_embd", {kVocabulary, kLayers * p});
    add("per_layer_model_projection", "per_layer_model_proj", {kLayers * p, h});
    add("per_layer_projection_norm", "per_layer_proj_norm", {p});
  }
  for (int i = 0; i < kLayers; ++i) {
    scope = fmt::format("layers.{}.", i);
    gguf_scope = fmt::format("blk.{}.", i);
    const LayerConfig& layer = config.layers[i];
    const int64_t d = layer.head_dim;
    add("input_layernorm", "attn_norm", {h});
    add("post_attention_layernorm", "post_attention_norm", {h});
    add("pre_feedforward_layernorm", "ffn_norm", {h});
    add("post_feedforward_layernorm", "post_ffw_norm", {h});
    add("layer_scalar", "layer_output_scale", {1});
    add("self_attn.q_proj", "attn_q", {sample.heads * d, h});
    add("self_attn.q_norm", "attn_q_norm", {d});
    add("self_attn.o_proj", "attn_output", {h, sample.heads * d});
    if (layer.kv_donor == i) {
      add("self_attn.k_proj", "attn_k", {layer.kv_heads * d, h});
      add("self_attn.k_norm", "attn_k_norm", {d});
      if (!layer.values_from_keys) add("self_attn.v_proj", "attn_v", {layer.kv_heads * d, h});
    }
    add("mlp.gate_proj", "ffn_gate", {layer.mlp_width, h});
    add("mlp.up_proj", "ffn_up", {layer.mlp_width, h});
    add("mlp.down_proj", "ffn_down", {h, layer.mlp_width});
    if (p > 0) {
      add("per_layer_input_gate", "inp_gate", {p, h});
      add("per_layer_projection", "proj", {h, p});
      add("post_per_layer_input_norm", "post_norm", {h});
    }
    if (e > 0) {
      add("router.proj", "ffn_gate_inp", {e, h});
      add("router.scale", "ffn_gate_inp.scale", {h});
      add("router.per_expert_scale", "ffn_down_exps.scale", {e});
      add("pre_feedforward_layernorm_2", "pre_ffw_norm_2", {h});
      add("post_feedforward_layernorm_1", "post_ffw_norm_1", {h});
      add("post_feedforward_layernorm_2", "post_ffw_norm_2", {h});
      add("experts.gate_proj", "ffn_gate_exps", {e, sample.mlp_width, h});
      add("experts.up_proj", "ffn_up_exps", {e, sample.mlp_width, h});
      add("experts.down_proj", "ffn_down_exps", {e, h, sample.mlp_width});
    }
  }
  return weights;
}

// Each expert's gate rows, then its up rows.
std::vector<Weight> fuse_experts(std::vector<Weight> weights) {
  for (size_t i = 0; i < weights.size(); ++i) {
    if (!weights[i].name.ends_with("experts.gate_proj")) continue;
    const Weight gate = weights[i];
    const Weight up = weights[i + 1];
    weights[i] = {replaced(gate.name, "gate", "gate_up"), replaced(gate.gguf_name, "gate", "gate_up"), gate.shape};
    weights[i].shape[1] *= 2;
    const int64_t size = gate.shape[1] * gate.shape[2];
    for (int64_t expert = 0; expert < gate.shape[0]; ++expert) {
      for (const Weight* half : {&gate, &up}) {
        std::copy_n(half->codes.begin() + expert * size, size, std::back_inserter(weights[i].codes));
      }
    }
    weights.erase(weights.begin() + static_cast<int>(i) + 1);
  }
  return weights;
}

std::string bf16(float value) { return raw(value).substr(2); }

Array encode(const Weight& weight, const std::string& type) {
  constexpr uint16_t kHalves[] = {0xc200, 0xbc00, 0x3c00, 0x4200};  // -3, -1, 1, 3
  Array array{type, weight.shape};
  for (size_t i = 0; i < weight.codes.size(); ++i) {
    const int value = 2 * weight.codes[i] - 3;
    if (type == "Q8_0") {
      array.data += (i % 32 == 0 ? raw(kHalves[2]) : "") + raw(static_cast<int8_t>(value));
    } else if (type == "F16") {
      array.data += raw(kHalves[weight.codes[i]]);
    } else {
      array.data += type == "F32" ? raw(static_cast<float>(value)) : bf16(static_cast<float>(value));
    }
  }
  return array;
}

std::string hf_name(const Weight& weight) {
  const bool bare = weight.shape.size() == 3 || weight.name.find("scal") != std::string::npos;
  return weight.name + (bare ? "" : ".weight");
}

// Adds a matrix of rows of 32 or 64 as MXFP4, FP8, or int8 with zero points.
void add_compressed(const std::string& name, const Weight& weight, size_t layout, Arrays& arrays) {
  constexpr std::array kE2m1{0xd, 0xa, 0x2, 0x5};  // -3, -1, 1, 3
  constexpr std::array kE4m3{0xc4, 0xb8, 0x38, 0x44};
  const int64_t rows = weight.shape[0];
  const int64_t cols = weight.shape[1];
  Array codes{layout == 0 ? "U8" : layout == 1 ? "F8_E4M3" : "I8", {rows, layout == 0 ? cols / 2 : cols}};
  for (size_t i = 0; i < weight.codes.size(); ++i) {
    const int code = weight.codes[i];
    if (layout > 0) codes.data += static_cast<char>(layout == 1 ? kE4m3.at(code) : 2 * code);
    if (layout == 0 && i % 2 == 1) codes.data += static_cast<char>(kE2m1.at(weight.codes[i - 1]) | kE2m1.at(code) << 4);
  }
  arrays[name + (layout == 0 ? "_packed" : "")] = codes;
  Array& scales = arrays[name + "_scale"] = {layout == 0 ? "U8" : "BF16", {rows, cols / 32}};
  for (int64_t i = 0; i < rows * cols / 32; ++i) scales.data += layout == 0 ? "\x7f" : bf16(1);
  if (layout == 2) arrays[name + "_zero_point"] = {"I8", scales.shape, std::string(rows * cols / 32, 3)};
}

json config_json(const Sample& sample) {
  json config = json::parse(R"({"model_type": "gemma4", "eos_token_id": [1, 6], "text_config": {
      "model_type": "gemma4_text", "vocab_size": 8, "max_position_embeddings": 64, "num_hidden_layers": 3,
      "layer_types": ["full_attention", "sliding_attention", "full_attention"], "sliding_window": 4, "head_dim": 32,
      "global_head_dim": 64, "num_global_key_value_heads": 1, "rms_norm_eps": 1e-5, "final_logit_softcapping": 30.0,
      "use_double_wide_mlp": true, "hidden_activation": "gelu_pytorch_tanh",
      "rope_parameters": {"sliding_attention": {"rope_type": "default", "rope_theta": 100.0},
          "full_attention": {"rope_type": "proportional", "partial_rotary_factor": 0.25, "rope_theta": 5000.0}}}})");
  const auto if_experts = [&](int value) { return sample.experts > 0 ? json(value) : json(); };
  config["text_config"].update({{"hidden_size", sample.hidden},
                                {"num_attention_heads", sample.heads},
                                {"num_key_value_heads", sample.kv_heads},
                                {"intermediate_size", sample.mlp_width},
                                {"hidden_size_per_layer_input", sample.per_layer_width},
                                {"use_bidirectional_attention", sample.per_layer_width > 0 ? json() : json("vision")},
                                {"attention_k_eq_v", sample.k_eq_v},
                                {"num_kv_shared_layers", sample.borrows ? 1 : 0},
                                {"enable_moe_block", sample.experts > 0},
                                {"num_experts", if_experts(sample.experts)},
                                {"top_k_experts", if_experts(1)},
                                {"moe_intermediate_size", if_experts(sample.mlp_width)}});
  return config;
}

}  // namespace

Config Sample::config() const {
  const LayerConfig full{0, 64, k_eq_v ? 1 : kv_heads, 5000, 8, k_eq_v, 0, mlp_width};
  LayerConfig last = full;
  last.kv_donor = borrows ? 0 : 2;
  last.mlp_width *= borrows ? 2 : 1;
  return {.vocabulary_size = kVocabulary,
          .hidden_size = hidden,
          .heads = heads,
          .max_context = 64,
          .rms_epsilon = 1e-5F,
          .logit_cap = 30,
          .per_layer_width = per_layer_width,
          .experts = experts,
          .experts_per_token = experts > 0 ? 1 : 0,
          .expert_width = experts > 0 ? mlp_width : 0,
          .two_way_images = per_layer_width == 0,
          .layers = {full, {4, 32, kv_heads, 100, 16, false, 1, mlp_width}, last}};
}

FolderDraft draft_safetensors(const Sample& sample, const std::string& prefix, const std::string& type) {
  FolderDraft draft{config_json(sample)};
  for (const Weight& weight : fuse_experts(weights_of(sample))) {
    draft.arrays[prefix + hf_name(weight)] = encode(weight, type);
  }
  return draft;
}

FolderDraft draft_mlx(const Sample& sample, int bits, int group) {
  FolderDraft draft{config_json(sample)};
  draft.config["quantization"] = {{"bits", bits}, {"group_size", group}, {"mode", "affine"}};
  for (const Weight& weight : weights_of(sample)) {
    const std::string module = "language_model.model." + replaced(weight.name, "experts.", "experts.switch_glu.");
    if (weight.shape.size() == 1 || weight.shape.back() % group != 0) {
      draft.arrays[weight.shape.size() == 1 ? "language_model.model." + hf_name(weight) : module + ".weight"] =
          encode(weight, "BF16");
      continue;
    }
    const bool is_router = module.ends_with("router.proj");
    const size_t width = is_router ? 8 : bits;
    if (is_router) draft.config["quantization"][module] = {{"bits", width}, {"group_size", group}};
    Array codes{"U32", weight.shape, std::string(weight.codes.size() * width / 8, '\0')};
    for (size_t i = 0; i < 2 * weight.codes.size(); ++i) {
      const size_t bit = i / 2 * width + i % 2;
      codes.data[bit / 8] = static_cast<char>(codes.data[bit / 8] | (weight.codes[i / 2] >> (i % 2) & 1) << (bit % 8));
    }
    codes.shape.back() = codes.shape.back() * static_cast<int>(width) / 32;
    draft.arrays[module + ".weight"] = codes;
    for (const auto& [part, value] : {std::pair(".scales", 2.0F), std::pair(".biases", -3.0F)}) {
      Array& array = draft.arrays[module + part] = {"BF16", weight.shape};
      array.shape.back() /= group;
      for (size_t i = 0; i < weight.codes.size() / group; ++i) array.data += bf16(value);
    }
  }
  return draft;
}

FolderDraft draft_compressed() {
  FolderDraft draft{config_json({})};
  draft.config["quantization_config"] = json::parse(R"({"quant_method": "compressed-tensors",
      "format": "mixed-precision", "config_groups": {"a": {"weights": {"block_structure": [16, 32]}}}})");
  for (size_t turn = 0; const Weight& weight : weights_of({})) {
    const std::string name = "model." + hf_name(weight);
    const size_t layout = turn++ % 3;
    if (weight.shape.size() == 1) draft.arrays[name] = encode(weight, "BF16");
    if (weight.shape.size() == 2) add_compressed(name, weight, layout, draft.arrays);
    for (int expert = 0; weight.shape.size() == 3 && expert < weight.shape[0]; ++expert) {
      const int64_t size = weight.shape[1] * weight.shape[2];
      const auto first = weight.codes.begin() + expert * size;
      add_compressed(replaced(name, "experts.", fmt::format("experts.{}.", expert)) + ".weight",
                     {"", "", {weight.shape[1], weight.shape[2]}, {first, first + size}}, layout, draft.arrays);
    }
  }
  return draft;
}

Arrays draft_peft() {
  Arrays arrays;
  const auto add = [&](const std::string& module, int64_t rows, int64_t cols) {
    arrays["base_model.model.model." + module + ".lora_A.weight"] = {"BF16", {1, cols}, std::string(2 * cols, '\0')};
    arrays["base_model.model.model." + module + ".lora_B.weight"] = {"BF16", {rows, 1}, std::string(2 * rows, '\0')};
  };
  for (const Weight& weight : weights_of({})) {
    if (weight.shape.size() == 2 && weight.name.starts_with("layers.1.")) {
      add("language_model." + weight.name, weight.shape[0], weight.shape[1]);
    }
  }
  add("vision_tower.patch_embedder.input_proj", 8, 8);
  return arrays;
}

GgufDraft draft_gguf(const Sample& sample, bool fused) {
  GgufDraft draft{json::parse(R"({"general.architecture": "gemma4", "gemma4.block_count": 3,
      "gemma4.context_length": 64, "gemma4.rope.freq_base": 5000.0, "gemma4.rope.freq_base_swa": 100.0,
      "gemma4.attention.layer_norm_rms_epsilon": 1e-5, "gemma4.final_logit_softcapping": 30.0,
      "gemma4.attention.key_length": 64, "gemma4.attention.value_length": 64, "gemma4.rope.dimension_count": 64,
      "gemma4.attention.key_length_swa": 32, "gemma4.attention.sliding_window": 4, "gemma4.expert_used_count": 1,
      "gemma4.attention.sliding_window_pattern": [false, true, false], "tokenizer.ggml.model": "gemma4",
      "tokenizer.ggml.tokens": ["<pad>", "<eos>", "\n", "▁", "\n\n", "▁\n", "<|\"|>", "<0x00>"],
      "tokenizer.ggml.token_type": [3, 3, 1, 1, 1, 1, 4, 6], "tokenizer.ggml.merges": ["\n \n", "▁ \n"],
      "tokenizer.ggml.eos_token_id": 1})")};
  for (const LayerConfig& layer : sample.config().layers) {
    draft.keys["gemma4.attention.head_count_kv"].push_back(layer.kv_heads);
    draft.keys["gemma4.feed_forward_length"].push_back(layer.mlp_width);
  }
  draft.keys.update({{"gemma4.embedding_length", sample.hidden},
                     {"gemma4.attention.head_count", sample.heads},
                     {"gemma4.attention.shared_kv_layers", sample.borrows ? 1 : 0},
                     {"gemma4.embedding_length_per_layer_input", sample.per_layer_width},
                     {"gemma4.expert_count", sample.experts},
                     {"gemma4.expert_feed_forward_length", sample.mlp_width}});
  for (const Weight& weight : fused ? fuse_experts(weights_of(sample)) : weights_of(sample)) {
    draft.arrays[weight.gguf_name] = encode(weight, weight.shape.size() == 1 ? "F32" : "Q8_0");
  }
  Array& divisors = draft.arrays["rope_freqs.weight"] = {"F32", {32}};
  for (int pair = 0; pair < 32; ++pair) divisors.data += raw(pair < 8 ? 1.0F : 1e30F);
  return draft;
}

json draft_tokenizer() {
  return json::parse(R"({"version": "1.0",
      "added_tokens": [{"id": 6, "content": "<|\"|>", "lstrip": false}, {"id": 0, "content": "<pad>"},
                       {"id": 1, "content": "<eos>", "special": true}],
      "normalizer": {"type": "Replace", "pattern": {"String": " "}, "content": "▁"},
      "pre_tokenizer": {"type": "Split", "pattern": {"String": " "}, "behavior": "MergedWithPrevious"},
      "model": {"type": "BPE", "dropout": null, "byte_fallback": true, "merges": [["\n", "\n"], ["▁", "\n"]],
                "vocab": {"<pad>": 0, "<eos>": 1, "\n": 2, "▁": 3, "\n\n": 4, "▁\n": 5, "<0x00>": 7}}})");
}

std::vector<std::string> wrong_tensors(const Checkpoint& checkpoint, const Sample& sample) {
  std::vector<std::string> wrong;
  auto unclaimed = checkpoint.tensors;
  for (const Weight& weight : weights_of(sample)) {
    const StoredTensor tensor = unclaimed[weight.name];
    unclaimed.erase(weight.name);
    std::vector<float> codes;
    for (int expert = 0; expert < tensor.count; ++expert) {
      for (const float value : tensor.expert(expert).read_values()) codes.push_back((value + 3) / 2);
    }
    std::vector<int64_t> shape = weight.shape;
    shape.insert(shape.begin(), 3 - shape.size(), 1);
    const bool same_shape = shape == std::vector<int64_t>{tensor.count, tensor.rows, tensor.cols};
    if (!same_shape || codes != std::vector<float>(weight.codes.begin(), weight.codes.end())) {
      wrong.push_back(weight.name);
    }
  }
  for (const auto& [name, tensor] : unclaimed) wrong.push_back(name);
  return wrong;
}

}  // namespace gemlet
