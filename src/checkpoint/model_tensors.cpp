#include "checkpoint/model_tensors.h"

#include <algorithm>

#include "checkpoint/listed_tensors.h"
#include "checkpoint/model_file.h"

namespace gemlet {
namespace {

class Collector {
 public:
  Collector(const TensorReader& reader, Checkpoint& checkpoint)
      : reader_(reader), config_(checkpoint.config), tensors_(checkpoint.tensors), hidden_(config_.hidden_size) {}

  void add_model() {
    add("embed_tokens", "token_embd", {config_.vocabulary_size, hidden_});
    add("norm", "output_norm", {hidden_});
    if (config_.embeds()) add("embedding_projection", "output", {config_.embedding_size, hidden_});
    if (const int64_t width = config_.per_layer_width; width > 0) {
      const int64_t all_layers = config_.layer_count() * width;
      const std::string module = config_.per_layer_module();
      if (config_.per_layer_table) {
        add("embed_tokens_per_layer", "per_layer_token_embd", {config_.vocabulary_size, all_layers});
      }
      add(module + "per_layer_model_projection", "per_layer_model_proj", {all_layers, hidden_});
      add(module + "per_layer_projection_norm", "per_layer_proj_norm", {width});
    }
    for (int index = 0; index < config_.layer_count(); ++index) {
      scope_ = fmt::format("layers.{}.", index);
      gguf_scope_ = fmt::format("blk.{}.", index);
      const LayerConfig& layer = config_.layers[index];
      add_attention(layer, layer.kv_donor == index);
      add_mlp(layer.mlp_width);
      if (config_.experts > 0) add_experts();
      if (config_.per_layer_width > 0) add_per_layer_input();
      add(bare("layer_scalar", "layer_output_scale.weight", {1}));
    }
  }

 private:
  void add_attention(const LayerConfig& layer, bool owns_kv) {
    const int64_t head = layer.head_dim;
    add("input_layernorm", "attn_norm", {hidden_});
    add_projections(config_.heads * layer.head_dim, layer.kv_heads * layer.head_dim,
                    !owns_kv                 ? 1
                    : layer.values_from_keys ? 2
                                             : 3);
    add("self_attn.q_norm", "attn_q_norm", {head});
    if (owns_kv) add("self_attn.k_norm", "attn_k_norm", {head});
    add("self_attn.o_proj", "attn_output", {hidden_, config_.heads * head});
    add("post_attention_layernorm", "post_attention_norm", {hidden_});
  }

  // The first `count` of Q, K and V. A file may have all three as one tensor, in that order.
  void add_projections(int q_rows, int kv_rows, int count) {
    const TensorSpec all = bare("self_attn.qkv_proj", "attn_qkv.weight", {q_rows + 2 * int64_t{kv_rows}, hidden_});
    const std::optional<StoredTensor> fused = reader_.has(all) ? std::optional(reader_.take(all)) : std::nullopt;
    for (int i = 0, first = 0; i < count; ++i) {
      const std::string name = fmt::format("self_attn.{}_proj", "qkv"[i]);
      const int rows = i == 0 ? q_rows : kv_rows;
      if (fused) {
        tensors_[scope_ + name] = fused->slice_rows(first, rows);
      } else {
        add(name, fmt::format("attn_{}", "qkv"[i]), {rows, hidden_});
      }
      first += rows;
    }
  }

  void add_mlp(int64_t width) {
    add("pre_feedforward_layernorm", "ffn_norm", {hidden_});
    add("mlp.gate_proj", "ffn_gate", {width, hidden_});
    add("mlp.up_proj", "ffn_up", {width, hidden_});
    add("mlp.down_proj", "ffn_down", {hidden_, width});
    add("post_feedforward_layernorm", "post_ffw_norm", {hidden_});
  }

  void add_experts() {
    const int64_t experts = config_.experts;
    const int width = config_.expert_width;
    add("router.proj", "ffn_gate_inp", {experts, hidden_});
    add(bare("router.scale", "ffn_gate_inp.scale", {hidden_}));
    add(bare("router.per_expert_scale", "ffn_down_exps.scale", {experts}));
    add("pre_feedforward_layernorm_2", "pre_ffw_norm_2", {hidden_});
    add("post_feedforward_layernorm_1", "post_ffw_norm_1", {hidden_});
    add("post_feedforward_layernorm_2", "post_ffw_norm_2", {hidden_});

    const TensorSpec gate = bare("experts.gate_proj", "ffn_gate_exps.weight", {experts, width, hidden_});
    const TensorSpec up = bare("experts.up_proj", "ffn_up_exps.weight", gate.shape);
    if (reader_.has(gate) || reader_.has(up)) {
      add(gate);
      add(up);
    } else {
      const StoredTensor fused =
          reader_.take(bare("experts.gate_up_proj", "ffn_gate_up_exps.weight", {experts, 2 * int64_t{width}, hidden_}));
      tensors_[gate.name] = fused.slice_rows(0, width);
      tensors_[up.name] = fused.slice_rows(width, width);
    }
    add(bare("experts.down_proj", "ffn_down_exps.weight", {experts, hidden_, width}));
  }

  void add_per_layer_input() {
    const std::string module = config_.per_layer_block_module();
    add(module + "per_layer_input_gate", "inp_gate", {config_.per_layer_width, hidden_});
    add(module + "per_layer_projection", "proj", {hidden_, config_.per_layer_width});
    add(module + "post_per_layer_input_norm", "post_norm", {hidden_});
  }

  // A tensor whose Hugging Face name does not end in ".weight".
  TensorSpec bare(const std::string& name, const std::string& gguf_name, Shape shape) const {
    return {scope_ + name, scope_ + name, gguf_scope_ + gguf_name, std::move(shape)};
  }

  void add(const std::string& name, const std::string& gguf_name, Shape shape) {
    TensorSpec spec = bare(name, gguf_name + ".weight", std::move(shape));
    spec.hf_name += ".weight";
    add(spec);
  }

  void add(const TensorSpec& spec) { tensors_[spec.name] = reader_.take(spec); }

  const TensorReader& reader_;
  const Config& config_;
  decltype(Checkpoint::tensors)& tensors_;
  const int64_t hidden_;
  std::string scope_;
  std::string gguf_scope_;
};

// Layers that borrow their keys and values often carry these all the same.
bool may_be_unused(std::string_view name) {
  if (is_quantizers_hint(name)) return true;
  constexpr std::string_view kParts[] = {".k_proj.", ".k_norm.", ".v_proj.", ".attn_k.", ".attn_k_norm.", ".attn_v."};
  return !name.ends_with(".bias") &&
         std::ranges::any_of(kParts, [name](std::string_view part) { return name.find(part) != name.npos; });
}

}  // namespace

bool is_quantizers_hint(std::string_view name) {
  constexpr std::string_view kHints[] = {"_shape",           "input_scale",  "input_global_scale",
                                         "input_zero_point", "output_scale", "output_zero_point",
                                         ".q_scale",         ".k_scale",     ".v_scale"};
  return std::ranges::any_of(kHints, [name](std::string_view hint) { return name.ends_with(hint); });
}

Encoding require_readable_type(const std::string& name, const RawTensor& tensor) {
  if (tensor.encoding) return *tensor.encoding;
  const bool in_gguf = tensor.bytes == 0;
  refuse(tensor.extent.file->path(), "tensor {} has type {}, which gemlet does not read; {}", printable(name),
         printable(tensor.type),
         in_gguf ? "use a Q4_0, Q4_K_M, Q5_K_M, Q6_K or Q8_0 file of the same model" : kReadableKinds);
}

TensorSource::TensorSource(std::filesystem::path origin, RawTensors tensors, std::string layer_prefix)
    : origin_(std::move(origin)), tensors_(std::move(tensors)), layer_prefix_(std::move(layer_prefix)) {}

const RawTensor& TensorSource::peek(const std::string& name) const {
  if (!has(name)) refuse(origin_, "tensor {} is missing; the checkpoint is incomplete, so download it again", name);
  return tensors_.at(name);
}

StoredTensor TensorSource::take(const std::string& name, const Shape& shape) {
  StoredTensor tensor = take_as(name, shape, {require_readable_type(name, peek(name))});
  // The global scales of the experts' down matrices have been multiplied into the router's, which has their name and is
  // taken first.
  const std::string scale = name.substr(0, name.rfind('.')) + ".scale";
  if (tensor.format.encoding == Encoding::nvfp4 && has(scale)) {
    const auto values = std::make_shared<std::vector<float>>(take(scale, {tensor.count}).read_values());
    tensor.global_scales = {values, values->data()};
  }
  return tensor;
}

StoredTensor TensorSource::take_words(const std::string& name, const Shape& shape) {
  const RawTensor& raw = peek(name);
  if (raw.type != "U32") {
    refuse_damaged(raw.extent.file->path(), "tensor {} has scales, so it must be U32, but it is {}", name,
                   printable(raw.type));
  }
  return take_as(name, shape, {Encoding::f32});
}

RawTensor TensorSource::take_raw(const std::string& name, const std::optional<Shape>& shape) {
  RawTensor raw = peek(name);
  tensors_.erase(name);
  if (name.ends_with(".weight") || name.ends_with(".weight_packed")) {
    taken_modules_.insert(name.substr(0, name.rfind('.')));
  }
  if (shape && without_leading_ones(raw.shape) != without_leading_ones(*shape)) {
    refuse(raw.extent.file->path(),
           "tensor {} has shape {}, but the model's settings call for {}; download the model again", name,
           printable(describe_shape(raw.shape)), describe_shape(*shape));
  }
  return raw;
}

StoredTensor TensorSource::take_as(const std::string& name, const Shape& shape, WeightFormat format) {
  const RawTensor raw = take_raw(name, shape);
  const std::filesystem::path& path = raw.extent.file->path();
  StoredTensor tensor{.format = format,
                      .count = shape.size() == 3 ? static_cast<int>(shape[0]) : 1,
                      .rows = shape.size() == 1 ? 1 : static_cast<int>(shape[shape.size() - 2]),
                      .cols = static_cast<int>(shape.back()),
                      .data = raw.extent};
  if (tensor.cols % format.block_values() != 0) {
    refuse_damaged(path, "the rows of tensor {} have {} values, but {} comes in blocks of {}", name, tensor.cols,
                   format.name(), format.block_values());
  }
  if (shape.size() == 3 && tensor.data.expert_stride == 0) {
    tensor.data.expert_stride = format.row_bytes(tensor.cols) * tensor.rows;
  }
  return tensor;
}

void TensorSource::refuse_leftovers() const {
  for (const auto& [name, tensor] : tensors_) {
    if (!name.starts_with(layer_prefix_) || may_be_unused(name)) continue;
    refuse(tensor.extent.file->path(), "the model's settings have no place for tensor {}; {}", printable(name),
           kReadableKinds);
  }
}

void TensorSource::refuse_additions() const {
  constexpr std::string_view kHeads[] = {"classifier.", "cls.", "lm_head.", "output.", "score."};
  for (const auto& [name, tensor] : tensors_) {
    const std::string_view bare = without_model_prefix(name);
    bool is_addition = std::ranges::any_of(kHeads, [bare](std::string_view head) { return bare.starts_with(head); });
    for (size_t dot = name.find('.'); dot != name.npos; dot = name.find('.', dot + 1)) {
      is_addition |= taken_modules_.contains(std::string_view(name).substr(0, dot));
    }
    if (!is_addition || is_quantizers_hint(name)) continue;
    refuse(tensor.extent.file->path(),
           "tensor {} is no part of Gemma 4, and gemlet cannot apply it; use a checkpoint without extra biases or "
           "heads, in which any adapter is merged into the weights",
           printable(name));
  }
}

void collect_tensors(const TensorReader& reader, Checkpoint& checkpoint) { Collector(reader, checkpoint).add_model(); }

}  // namespace gemlet
