// The vision tower, and the embedder that the 12B has in its place.
#include <cmath>

#include "model/towers/patches.h"

namespace gemlet {
namespace {

// Other requests wait while an op runs. This many make a whole picture of 280 soft tokens, for one head.
constexpr int kScoresAtOnce = 2560 * 2560;

class VisionEncoder : public TowerEncoder<Pixels> {
 public:
  VisionEncoder(Backend& backend, VisionTower tower)
      : TowerEncoder(backend, std::move(tower.tensors), "embed_vision"), config_(tower.config) {}

  std::vector<float> encode(const Pixels& pixels, const EncodeOptions& options) override {
    const Patches patches(pixels, config_);
    TowerPass pass(weights, options, needs(patches.soft_tokens()), config_.rms_epsilon);
    const PlaceGrid x{pass.scratch.tensor(patches.count(), config_.width), patches.across()};
    embed_patches({pass, "vision_tower.patch_embedder"}, patches, x.values);
    for (int index = 0; index < config_.layers; ++index) {
      pass.between_layers(index, config_.layers);
      run_layer({pass, "vision_tower.encoder.layers", index}, x);
    }
    pass.between_layers(config_.layers, config_.layers);
    return pass.embed("embed_vision", pool({pass, "vision_tower"}, x, patches.soft_tokens()));
  }

 private:
  TowerNeeds needs(int soft_tokens) const override {
    const int patches = soft_tokens * config_.pooling * config_.pooling;
    const int inner = config_.heads * config_.head_dim;
    const int rows = std::min(patches, tile_rows());
    const int widest = std::max({config_.patch_values(), config_.width, inner, config_.mlp_width});
    const uint64_t attended_and_stream =
        static_cast<uint64_t>(patches) * (config_.width + std::max(inner, config_.width));
    const uint64_t keys_and_values = uint64_t{2} * patches * inner;
    const uint64_t tile = static_cast<uint64_t>(rows) * std::max(2 * (widest + config_.width), hidden);
    return {.scratch_floats = attended_and_stream + std::max(keys_and_values, tile),
            .host_floats = uint64_t{Patches::kPatchesAtOnce} * config_.patch_values(),
            .ops = {rows, widest, patches, config_.heads, config_.head_dim}};
  }

  static void embed_patches(const Module& embedder, const Patches& patches, Tensor x) {
    TowerPass& pass = embedder.pass();
    pass.for_each_tile(x.rows, [&](RowRange tile) {
      const ScratchScope temporaries(pass.scratch);
      embedder.at(tile).linear("input_proj", {patches.upload(pass, tile, /*black=*/-1)}, x.slice(tile));
    });
    patches.add_positions(pass, embedder.name("position_embedding_table"), x);
    embedder.show("", x);
  }

  void run_layer(const Module& layer, PlaceGrid x) const {
    TowerPass& pass = layer.pass();
    const ScratchScope temporaries(pass.scratch);
    const Tensor attended = attend(layer, x);
    pass.for_each_tile(x.values.rows, [&](RowRange tile) {
      finish_layer(layer.at(tile), attended.slice(tile), x.values.slice(tile));
    });
    layer.show("", x.values);
  }

  Tensor attend(const Module& layer, PlaceGrid x) const {
    TowerPass& pass = layer.pass();
    const auto heads = [&](std::string_view projection, Norm norm) {
      const Tensor out = pass.scratch.tensor(x.values.rows, config_.heads * config_.head_dim);
      pass.for_each_tile(out.rows, [&](RowRange tile) {
        layer.at(tile).linear(projection, {x.values.slice(tile), layer.norm("input_layernorm")}, out.slice(tile));
      });
      pass.backend.normalize(out.split_rows(config_.head_dim), norm);
      return out;
    };
    const Tensor queries = heads("self_attn.q_proj", layer.norm("self_attn.q_norm"));
    const ScratchScope temporaries(pass.scratch);
    const Tensor keys = heads("self_attn.k_proj", layer.norm("self_attn.k_norm"));
    const Tensor values = heads("self_attn.v_proj", {nullptr, pass.epsilon});
    pass.ops.turn({queries, x.across}, config_.head_dim, config_.rope_base);
    pass.ops.turn({keys, x.across}, config_.head_dim, config_.rope_base);
    const int most_rows = std::max(pass.ops.tile_rows(), kScoresAtOnce / keys.rows);
    const int rows = divide_up(queries.rows, divide_up(queries.rows, most_rows));
    for (int first = 0; first < queries.rows; first += rows) {
      pass.between_ops();
      pass.ops.attend_all(queries.slice({first, std::min(rows, queries.rows - first)}), keys, values, config_.head_dim);
    }
    return queries;
  }

  // From here on, a patch needs no other.
  static void finish_layer(const Module& layer, Tensor attended, Tensor x) {
    TowerPass& pass = layer.pass();
    const ScratchScope temporaries(pass.scratch);
    pass.backend.add_normed(x, layer.linear("self_attn.o_proj", {attended}), layer.norm("post_attention_layernorm"), 1);

    const Input in{x, layer.norm("pre_feedforward_layernorm")};
    const Tensor gated = layer.linear("mlp.gate_proj", in);
    pass.ops.gate(Gate::gelu, gated, layer.linear("mlp.up_proj", in));
    pass.backend.add_normed(x, layer.linear("mlp.down_proj", {gated}), layer.norm("post_feedforward_layernorm"), 1);
  }

  Tensor pool(const Module& tower, PlaceGrid x, int soft_tokens) const {
    TowerPass& pass = tower.pass();
    const Tensor pooled = pass.scratch.tensor(soft_tokens, config_.width);
    const double scale = std::sqrt(config_.width) / (config_.pooling * config_.pooling);
    pass.ops.pool(x, config_.pooling, static_cast<float>(scale), pooled);
    tower.show("pooler", pooled);
    if (config_.standardized) pass.ops.shift_and_scale(pooled, tower.vector("std_bias", -1), tower.vector("std_scale"));
    tower.show("", pooled);
    return pooled;
  }

  VisionConfig config_;
};

class ImageEmbedder : public TowerEncoder<Pixels> {
 public:
  ImageEmbedder(Backend& backend, VisionTower tower)
      : TowerEncoder(backend, std::move(tower.tensors), "embed_vision"), config_(tower.config) {}

  std::vector<float> encode(const Pixels& pixels, const EncodeOptions& options) override {
    const Patches patches(pixels, config_);
    TowerPass pass(weights, options, needs(patches.count()), config_.rms_epsilon);
    const Module embedder(pass, "embed_vision");
    const Tensor x = pass.scratch.tensor(patches.count(), config_.width);
    pass.between_layers(0, 1);
    pass.for_each_tile(x.rows, [&](RowRange tile) {
      const ScratchScope temporaries(pass.scratch);
      const Tensor values = patches.upload(pass, tile, /*black=*/0);
      layer_norm(embedder.at(tile), "patch_ln1", values, /*is_shown=*/!config_.channels_first);
      embedder.at(tile).linear("patch_dense", {values}, x.slice(tile));
    });
    layer_norm(embedder, "patch_ln2", x);
    patches.add_positions(pass, embedder.name("pos_embedding"), x);
    layer_norm(embedder, "pos_norm", x);
    pass.between_layers(1, 1);
    return pass.embed("embed_vision", x);
  }

 private:
  TowerNeeds needs(int soft_tokens) const override {
    const int rows = std::min(soft_tokens, tile_rows());
    const uint64_t stream = static_cast<uint64_t>(soft_tokens) * config_.width;
    const uint64_t tile = static_cast<uint64_t>(rows) * std::max(config_.patch_values(), hidden);
    return {.scratch_floats = stream + std::max(tile, stream + config_.width),
            .host_floats = uint64_t{Patches::kPatchesAtOnce} * config_.patch_values(),
            .ops = {rows, std::max(config_.patch_values(), config_.width)}};
  }

  static void layer_norm(const Module& embedder, const std::string& part, Tensor x, bool is_shown = true) {
    constexpr float kEpsilon = 1e-5F;
    embedder.pass().ops.layer_norm(x, {{embedder.vector(part), kEpsilon}, embedder.vector(part + ".bias")});
    if (is_shown) embedder.show(part, x);
  }

  VisionConfig config_;
};

}  // namespace

std::unique_ptr<ImageEncoder> make_image_encoder(Backend& backend, VisionTower tower) {
  if (tower.config.layers == 0) return std::make_unique<ImageEmbedder>(backend, std::move(tower));
  return std::make_unique<VisionEncoder>(backend, std::move(tower));
}

}  // namespace gemlet
