#include "checkpoint/towers/mmproj_names.h"

#include <span>

namespace gemlet {
namespace {

struct Renaming {
  std::string_view ours;
  std::string_view theirs;
};

constexpr Renaming kOutsideLayers[] = {
    {"embed_vision.embedding_projection", "mm.input_projection"},
    {"embed_vision.patch_ln1", "v.patch_norm.1"},
    {"embed_vision.patch_dense", "v.patch_embd"},
    {"embed_vision.patch_ln2", "v.patch_norm.2"},
    {"embed_vision.pos_embedding", "v.position_embd"},
    {"embed_vision.pos_norm", "v.patch_norm.3"},
    {"vision_tower.patch_embedder.input_proj", "v.patch_embd"},
    {"vision_tower.patch_embedder.position_embedding_table", "v.position_embd"},
    {"vision_tower.std_bias", "v.std_bias"},
    {"vision_tower.std_scale", "v.std_scale"},
    {"embed_audio.embedding_projection", "mm.a.input_projection"},
    {"audio_tower.subsample_conv_projection.layer0.conv", "a.conv1d.0"},
    {"audio_tower.subsample_conv_projection.layer0.norm", "a.conv1d.0.norm"},
    {"audio_tower.subsample_conv_projection.layer1.conv", "a.conv1d.1"},
    {"audio_tower.subsample_conv_projection.layer1.norm", "a.conv1d.1.norm"},
    {"audio_tower.subsample_conv_projection.input_proj_linear", "a.input_projection"},
    {"audio_tower.output_proj", "a.pre_encode.out"},
};

constexpr Renaming kInsideLayers[] = {
    {"self_attn.q_proj", "attn_q"},
    {"self_attn.k_proj", "attn_k"},
    {"self_attn.v_proj", "attn_v"},

    {"input_layernorm", "ln1"},
    {"self_attn.q_norm", "attn_q_norm"},
    {"self_attn.k_norm", "attn_k_norm"},
    {"self_attn.o_proj", "attn_out"},
    {"post_attention_layernorm", "attn_post_norm"},
    {"pre_feedforward_layernorm", "ln2"},
    {"mlp.gate_proj", "ffn_gate"},
    {"mlp.up_proj", "ffn_up"},
    {"mlp.down_proj", "ffn_down"},
    {"post_feedforward_layernorm", "ffn_post_norm"},

    {"feed_forward1.pre_layer_norm", "ffn_norm"},
    {"feed_forward1.ffw_layer_1", "ffn_up"},
    {"feed_forward1.ffw_layer_2", "ffn_down"},
    {"feed_forward1.post_layer_norm", "ffn_post_norm"},
    {"norm_pre_attn", "attn_pre_norm"},
    {"self_attn.per_dim_scale", "per_dim_scale"},
    {"self_attn.relative_k_proj", "attn_k_rel"},
    {"self_attn.post", "attn_out"},
    {"norm_post_attn", "attn_post_norm"},
    {"lconv1d.pre_layer_norm", "conv_norm"},  // Not the one that transformers calls conv_norm.
    {"lconv1d.linear_start", "conv_pw1"},
    {"lconv1d.depthwise_conv1d", "conv_dw"},
    {"lconv1d.conv_norm", "norm_conv"},
    {"lconv1d.linear_end", "conv_pw2"},
    {"feed_forward2.pre_layer_norm", "ffn_norm_1"},
    {"feed_forward2.ffw_layer_1", "ffn_up_1"},
    {"feed_forward2.ffw_layer_2", "ffn_down_1"},
    {"feed_forward2.post_layer_norm", "ffn_post_norm_1"},
    {"norm_out", "ln2"},
};

constexpr Renaming kLayers[] = {{"vision_tower.encoder.layers.", "v.blk."}, {"audio_tower.layers.", "a.blk."}};

// Endings such as ".bias" and ".input_max" stay.
std::string renamed(std::string_view name, std::span<const Renaming> renamings) {
  for (const auto& [ours, theirs] : renamings) {
    if (name.starts_with(ours)) return std::string(theirs).append(name.substr(ours.size()));
  }
  return std::string(name);
}

}  // namespace

std::string mmproj_name(std::string_view name) {
  for (const Renaming& layers : kLayers) {
    if (!name.starts_with(layers.ours)) continue;
    const size_t part = name.find('.', layers.ours.size()) + 1;
    return renamed(name.substr(0, part), kLayers) + renamed(name.substr(part), kInsideLayers);
  }
  return renamed(name, kOutsideLayers);
}

}  // namespace gemlet
