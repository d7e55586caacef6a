#include "lab/trace/stage_order.h"

#include <algorithm>
#include <charconv>
#include <span>

namespace gemlet {
namespace {

// clang-format off
constexpr std::string_view kTransformerParts[] = {
    "input_layernorm",
    "self_attn.q_proj", "self_attn.q_norm", "self_attn.q_rope",
    "self_attn.k_proj", "self_attn.k_norm", "self_attn.k_rope",
    "self_attn.v_proj", "self_attn.v_norm",
    "self_attn.attention", "self_attn.o_proj", "self_attn", "post_attention_layernorm", "attention_residual",
    "pre_feedforward_layernorm", "mlp.gate_proj", "mlp.act_fn", "mlp.up_proj", "mlp.gated", "mlp.down_proj", "mlp",
    "post_feedforward_layernorm_1",
    "router.norm", "router.proj", "router.top_k_index", "router.top_k_weights",
    "pre_feedforward_layernorm_2", "experts", "post_feedforward_layernorm_2",
    "post_feedforward_layernorm",
    "per_layer_input_gate", "per_layer_projection", "post_per_layer_input_norm"};

constexpr std::string_view kConformerParts[] = {
    "feed_forward1.pre_layer_norm", "feed_forward1.ffw_layer_1", "feed_forward1.act_fn", "feed_forward1.ffw_layer_2",
    "feed_forward1.post_layer_norm", "feed_forward1",
    "norm_pre_attn", "self_attn.q_proj", "self_attn.k_proj", "self_attn.v_proj", "self_attn.post", "self_attn",
    "norm_post_attn",
    "lconv1d.pre_layer_norm", "lconv1d.linear_start", "lconv1d.depthwise_conv1d", "lconv1d.conv_norm",
    "lconv1d.act_fn", "lconv1d.linear_end", "lconv1d",
    "feed_forward2.pre_layer_norm", "feed_forward2.ffw_layer_1", "feed_forward2.act_fn", "feed_forward2.ffw_layer_2",
    "feed_forward2.post_layer_norm", "feed_forward2",
    "norm_out"};
// clang-format on

enum class StageInput { image, sound, text };

struct StageBlock {
  StageInput input;
  std::string_view name;
  std::span<const std::string_view> parts;  // For a stack of layers: NAME.N.PART comes before NAME.N.
};

constexpr StageBlock kBlocks[] = {
    {StageInput::image, "pixel_values"},
    {StageInput::image, "vision_tower.patch_embedder"},
    {StageInput::image, "vision_tower.encoder.layers", kTransformerParts},
    {StageInput::image, "vision_tower.pooler"},
    {StageInput::image, "vision_tower"},
    {StageInput::image, "embed_vision.patch_ln1"},
    {StageInput::image, "embed_vision.patch_dense"},
    {StageInput::image, "embed_vision.patch_ln2"},
    {StageInput::image, "embed_vision.pos_norm"},
    {StageInput::image, "embed_vision"},
    {StageInput::sound, "input_features"},
    {StageInput::sound, "audio_tower.subsample_conv_projection"},
    {StageInput::sound, "audio_tower.layers", kConformerParts},
    {StageInput::sound, "audio_tower.output_proj"},
    {StageInput::sound, "audio_tower"},
    {StageInput::sound, "embed_audio"},
    {StageInput::text, "embed_tokens.unscaled"},
    {StageInput::text, "embed_tokens"},
    {StageInput::text, "inputs_embeds"},
    {StageInput::text, "embed_tokens_per_layer"},
    {StageInput::text, "per_layer_model_projection"},
    {StageInput::text, "per_layer_projection_norm"},
    {StageInput::text, "per_layer_inputs"},
    {StageInput::text, "layers", kTransformerParts},
    {StageInput::text, "norm"},
    {StageInput::text, "lm_head"},
    {StageInput::text, "logits"},
    {StageInput::text, ""},  // For unknown names.
};
constexpr int kBlockCount = std::size(kBlocks);

int part_count(int block) { return static_cast<int>(kBlocks[block].parts.size()); }
bool has_layers(int block) { return part_count(block) > 0; }

// `rest` is "4" or "4.self_attn.k_norm".
std::optional<StagePlace> place_in_stack(int block, std::string_view rest) {
  uint16_t layer = 0;
  const auto [end, error] = std::from_chars(rest.data(), rest.data() + rest.size(), layer);
  if (error != std::errc()) return std::nullopt;
  rest.remove_prefix(end - rest.data());
  if (rest.empty()) return StagePlace{block, layer, part_count(block)};
  const std::span<const std::string_view> parts = kBlocks[block].parts;
  const auto part = static_cast<int>(std::ranges::find(parts, rest.substr(1)) - parts.begin());
  if (rest[0] != '.' || part == part_count(block)) return std::nullopt;
  return StagePlace{block, layer, part};
}

std::optional<StagePlace> known_place(std::string_view name) {
  for (int block = 0; block < kBlockCount; ++block) {
    const std::string_view own = kBlocks[block].name;
    if (!has_layers(block) && name == own) return StagePlace{block};
    if (has_layers(block) && name.starts_with(own) && name.substr(own.size()).starts_with('.')) {
      return place_in_stack(block, name.substr(own.size() + 1));
    }
  }
  return std::nullopt;
}

int stages_into_block(StagePlace place) { return place.layer * (part_count(place.block) + 1) + place.part; }

}  // namespace

bool StagePlace::is_in_tower() const { return kBlocks[block].input != StageInput::text; }
bool StagePlace::is_layer_result() const { return has_layers(block) && part == part_count(block) && height == 0; }

std::optional<int> StagePlace::decoder_layer() const {
  return has_layers(block) && !is_in_tower() ? std::optional(layer) : std::nullopt;
}

StagePlace place_of(std::string_view name) {
  for (int height = 0;; --height) {
    if (std::optional<StagePlace> place = known_place(name)) {
      place->height = height;
      return *place;
    }
    const size_t dot = name.rfind('.');
    if (dot == name.npos) return {kBlockCount - 1};
    name = name.substr(0, dot);
  }
}

std::optional<int> stages_between(std::optional<StagePlace> from, StagePlace to) {
  const StageInput input = kBlocks[to.block].input;
  if (!from || kBlocks[from->block].input != input) {
    from = StagePlace{static_cast<int>(std::ranges::find(kBlocks, input, &StageBlock::input) - kBlocks)};
  }
  if (from->block == to.block) return stages_into_block(to) - stages_into_block(*from);
  if (from->is_layer_result() && from->block + 1 == to.block) return 1;  // It is taken to be the last layer.
  for (int block = from->block; block < to.block; ++block) {
    if (has_layers(block)) return std::nullopt;
  }
  return to.block - from->block + stages_into_block(to);
}

}  // namespace gemlet
