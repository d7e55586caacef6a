#include "checkpoint/towers/tower_tensors.h"

#include "checkpoint/config_rules.h"
#include "checkpoint/towers/tower_source.h"

namespace gemlet {
namespace {

bool lists_any(const TowerListing& listing, const std::string& prefix) {
  const auto next = listing.tensors.lower_bound(prefix);
  return next != listing.tensors.end() && next->first.starts_with(prefix);
}

// What is stated about one kind of media, "vision" or "audio", in the words of either container.
struct Stated {
  Stated(const TowerListing& listing, const std::string& kind)
      : settings(listing.is_mmproj ? listing.settings : listing.settings.section(kind + "_config")),
        layers_key(listing.is_mmproj ? "clip." + kind + ".block_count" : "num_hidden_layers"),
        rms_epsilon(read_epsilon(settings, "rms_norm_eps")) {}

  Metadata settings;
  std::string layers_key;
  float rms_epsilon;
};

VisionTower collect_image_embedder(const TowerListing& listing, TowerSource& source, const Config& model) {
  const Stated stated(listing, "vision");
  const VisionConfig config{
      .width = source.size("embed_vision.patch_ln2", 0, limits::kTowerWidth),
      .patch_size = stated.settings.integer("model_patch_size", limits::kPatchSize, 48),
      .pooling = 1,
      .positions = source.size("embed_vision.pos_embedding", listing.is_mmproj ? 1 : 0, limits::kPatchPositions),
      .rms_epsilon = stated.rms_epsilon,
      .channels_first = listing.is_mmproj,
      .axes_first = listing.is_mmproj};
  source.add_projection("embed_vision", model, config.width);
  source.add_with_bias("embed_vision.patch_ln1", {config.patch_values()});
  source.add_with_bias("embed_vision.patch_dense", {config.width, config.patch_values()});
  source.add_with_bias("embed_vision.patch_ln2", {config.width});
  source.add_with_bias("embed_vision.pos_norm", {config.width});
  source.add("embed_vision.pos_embedding",
             config.axes_first ? Shape{2, config.positions, config.width} : Shape{config.positions, 2, config.width},
             /*row_axes=*/2);
  return {config, source.finish()};
}

VisionConfig read_vision_config(const TowerListing& listing, const TowerSource& source) {
  const Stated stated(listing, "vision");
  const Metadata& settings = stated.settings;
  const Metadata rope = settings.section("rope_parameters");
  settings.allow_only("hidden_activation", {R"("gelu_pytorch_tanh")", R"("gelu_new")"});
  rope.allow_only("rope_type", {R"("default")", R"("axial")"});

  const std::string first = source.layer(0);
  const int head_dim = source.size(first + "self_attn.q_norm", 0, limits::kTowerHeadDim);
  return {
      .layers = source.count_layers("input_layernorm", settings, stated.layers_key),
      .width = source.size(first + "input_layernorm", 0, limits::kTowerWidth),
      .heads = source.size(first + "self_attn.q_proj", 0, {head_dim, limits::kTowerWidth.most, head_dim}) / head_dim,
      .head_dim = head_dim,
      .mlp_width = source.size(first + "mlp.gate_proj", 0, limits::kTowerMlpWidth),
      .patch_size = settings.integer("patch_size", limits::kPatchSize, 16),
      .pooling = settings.integer("pooling_kernel_size", limits::kPooling, 3),
      .positions = source.size("vision_tower.patch_embedder.position_embedding_table", 1, limits::kPatchPositions),
      .rope_base = read_rope_base(rope, "rope_theta", 100),
      .rms_epsilon = stated.rms_epsilon,
      .clipped = settings.flag("use_clipped_linears", false) || source.has(first + "self_attn.q_proj.input_min"),
      .standardized = settings.flag("standardize", false) || source.has("vision_tower.std_bias") ||
                      source.has("vision_tower.std_scale"),
      .channels_first = listing.is_mmproj};
}

void add_vision_layer(TowerSource& source, const std::string& layer, const VisionConfig& config) {
  for (const char* norm : {"input", "post_attention", "pre_feedforward", "post_feedforward"}) {
    source.add(layer + norm + "_layernorm", {config.width});
  }
  source.add(layer + "self_attn.q_norm", {config.head_dim});
  source.add(layer + "self_attn.k_norm", {config.head_dim});
  const int inner = config.heads * config.head_dim;
  for (const char* part : {"self_attn.q_proj", "self_attn.k_proj", "self_attn.v_proj"}) {
    source.add_linear(layer + part, inner, config.width, config.clipped);
  }
  source.add_linear(layer + "self_attn.o_proj", config.width, inner, config.clipped);
  source.add_linear(layer + "mlp.gate_proj", config.mlp_width, config.width, config.clipped);
  source.add_linear(layer + "mlp.up_proj", config.mlp_width, config.width, config.clipped);
  source.add_linear(layer + "mlp.down_proj", config.width, config.mlp_width, config.clipped);
}

const std::string kSubsampling = "audio_tower.subsample_conv_projection.";

AudioConfig read_audio_config(const TowerListing& listing, const TowerSource& source) {
  const Stated stated(listing, "audio");
  const Metadata& settings = stated.settings;
  settings.allow_only("hidden_act", {R"("silu")"});
  settings.allow_only("attention_context_right", {"0"});
  settings.allow_only("attention_chunk_size", {"12"});  // With others, the reference misplaces its distances.
  settings.allow_only("attention_context_left", {"13"});

  const std::string first = source.layer(0);
  const int head_dim = source.size(first + "self_attn.per_dim_scale", 0, limits::kTowerHeadDim);
  const int width = source.size(first + "norm_out", 0, {head_dim, limits::kTowerWidth.most, head_dim});
  return {.layers = source.count_layers("norm_out", settings, stated.layers_key),
          .frame_values = 128,
          .width = width,
          .heads = width / head_dim,
          .mlp_width = source.size(first + "feed_forward1.ffw_layer_1", 0, limits::kTowerMlpWidth),
          .output_width = source.size("audio_tower.output_proj", 0, limits::kTowerWidth),
          .conv_channels = {source.size(kSubsampling + "layer0.norm", 0, limits::kConvChannels),
                            source.size(kSubsampling + "layer1.norm", 0, limits::kConvChannels)},
          .conv_taps = settings.integer("conv_kernel_size", limits::kConvTaps, 5),
          .logit_cap = static_cast<float>(settings.number("attention_logit_cap", 1e-3, 1e6, 50)),
          .residual_weight = static_cast<float>(settings.number("residual_weight", 0, 1e3, 0.5)),
          .rms_epsilon = stated.rms_epsilon,
          .clipped = settings.flag("use_clipped_linears", false) || source.has(first + "self_attn.q_proj.input_min"),
          .channels_first = source.size(kSubsampling + "layer0.conv", 1, {1, 3}) == 1,
          .softplus_applied = listing.is_mmproj};
}

void add_subsampling(TowerSource& source, const AudioConfig& config) {
  int inputs = 1;
  for (int index = 0; const int outputs : config.conv_channels) {
    const std::string layer = kSubsampling + "layer" + std::to_string(index++);
    source.add(layer + ".conv", config.channels_first ? Shape{outputs, inputs, 3, 3} : Shape{outputs, 3, 3, inputs});
    source.add(layer + ".norm", {outputs});
    inputs = outputs;
  }
  source.add(kSubsampling + "input_proj_linear", {config.width, int64_t{config.frame_values} / 4 * inputs});
}

void add_audio_layer(TowerSource& source, const std::string& layer, const AudioConfig& config, const Shape& taps) {
  const int width = config.width;
  for (const char* norm :
       {"norm_pre_attn", "norm_post_attn", "norm_out", "lconv1d.pre_layer_norm", "lconv1d.conv_norm"}) {
    source.add(layer + norm, {width});
  }
  for (const std::string& part : {layer + "feed_forward1.", layer + "feed_forward2."}) {
    source.add(part + "pre_layer_norm", {width});
    source.add_linear(part + "ffw_layer_1", config.mlp_width, width, config.clipped);
    source.add_linear(part + "ffw_layer_2", width, config.mlp_width, config.clipped);
    source.add(part + "post_layer_norm", {width});
  }
  for (const char* part : {"q_proj", "k_proj", "v_proj", "post"}) {
    source.add_linear(layer + "self_attn." + part, width, width, config.clipped);
  }
  source.add(layer + "self_attn.per_dim_scale", {width / config.heads});
  source.add(layer + "self_attn.relative_k_proj", {width, width});
  source.add_linear(layer + "lconv1d.linear_start", 2 * width, width, config.clipped);
  source.add(layer + "lconv1d.depthwise_conv1d", taps);
  source.add_linear(layer + "lconv1d.linear_end", width, width, config.clipped);
}

}  // namespace

std::optional<VisionTower> collect_vision_tower(const TowerListing& listing, const Config& model) {
  TowerSource source(listing, "vision_tower.encoder.layers.");
  if (source.has("embed_vision.patch_ln1")) return collect_image_embedder(listing, source, model);
  if (!lists_any(listing, listing.is_mmproj ? "v." : "vision_tower.")) return std::nullopt;

  const VisionConfig config = read_vision_config(listing, source);
  source.add_projection("embed_vision", model, config.width);
  source.add("vision_tower.patch_embedder.input_proj",
             config.channels_first ? Shape{config.width, 3, config.patch_size, config.patch_size}
                                   : Shape{config.width, config.patch_values()});
  source.add("vision_tower.patch_embedder.position_embedding_table", {2, config.positions, config.width},
             /*row_axes=*/2);
  for (int index = 0; index < config.layers; ++index) add_vision_layer(source, source.layer(index), config);
  if (config.standardized) {
    source.add("vision_tower.std_bias", {config.width});
    source.add("vision_tower.std_scale", {config.width});
  }
  return VisionTower{config, source.finish()};
}

std::optional<AudioTower> collect_audio_tower(const TowerListing& listing, const Config& model) {
  TowerSource source(listing, "audio_tower.layers.");
  if (!lists_any(listing, listing.is_mmproj ? "a." : "audio_tower.")) {
    // In E2B and E4B, a projection alone is what was left when their tower was stripped.
    if (!source.has("embed_audio.embedding_projection") || model.per_layer_width > 0) return std::nullopt;
    const Stated stated(listing, "audio");
    const AudioConfig config{.frame_values = stated.settings.integer("audio_embed_dim", limits::kTowerWidth, 640),
                             .rms_epsilon = stated.rms_epsilon};
    source.add_projection("embed_audio", model, config.frame_values);
    return AudioTower{config, source.finish()};
  }

  const AudioConfig config = read_audio_config(listing, source);
  source.add_projection("embed_audio", model, config.output_width);
  add_subsampling(source, config);
  Shape taps = {config.width, config.conv_taps};
  if (!listing.is_mmproj) taps.insert(config.channels_first ? taps.end() - 1 : taps.end(), 1);
  for (int index = 0; index < config.layers; ++index) add_audio_layer(source, source.layer(index), config, taps);
  source.add_with_bias("audio_tower.output_proj", {config.output_width, config.width});
  return AudioTower{config, source.finish()};
}

}  // namespace gemlet
