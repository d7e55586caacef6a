#pragma once

#include "checkpoint/model_tensors.h"
#include "support/random_weights.h"

namespace gemlet {

// A very small model with every optional block at once: per-layer inputs, shared keys, a K=V layer and experts.
struct RandomModel {
  static constexpr int kWindow = 12;

  explicit RandomModel(int vocabulary_size = 200, int sliding_head_dim = 32) {
    const LayerConfig sliding{.window = kWindow,
                              .head_dim = sliding_head_dim,
                              .kv_heads = 2,
                              .rope_base = 1e4F,
                              .rotated_pairs = sliding_head_dim / 2,
                              .mlp_width = 96};
    const LayerConfig full{.head_dim = 64,
                           .kv_heads = 1,
                           .rope_base = 1e6F,
                           .rotated_pairs = 8,
                           .values_from_keys = true,
                           .mlp_width = 96};
    checkpoint.config = {.vocabulary_size = vocabulary_size,
                         .hidden_size = 64,
                         .heads = 4,
                         .max_context = 8192,
                         .logit_cap = 30,
                         .per_layer_width = 32,
                         .experts = 12,
                         .experts_per_token = 3,
                         .expert_width = 96,
                         .layers = {sliding, sliding, full, sliding, full}};
    for (int i = 0; const int donor : {0, 1, 2, 1, 2}) checkpoint.config.layers[i++].kv_donor = donor;
    draw_weights();
  }

  // For `checkpoint.config` as it is now.
  void draw_weights() {
    checkpoint.tensors.clear();
    const auto take = [&](const TensorSpec& spec) {
      const auto size = [&](size_t from_end) {
        return from_end < spec.shape.size() ? static_cast<int>(spec.shape[spec.shape.size() - 1 - from_end]) : 1;
      };
      // As in a trained model, a branch changes the stream only a little.
      weights.float_size = spec.name.find(".post_") == std::string::npos ? 1 : 0.005F;
      while (true) {
        StoredTensor tensor =
            weights.make({spec.shape.size() > 1 ? Encoding::q4_0 : Encoding::f32}, size(1), size(0), size(2));
        if (tensor.cols > 1 || tensor.read_values().front() > 0) return tensor;  // A layer's scalar is positive.
      }
    };
    collect_tensors({[](const TensorSpec& spec) { return !spec.name.ends_with("qkv_proj"); }, take}, checkpoint);
  }

  std::vector<int32_t> tokens(int count, uint32_t seed = 0) const {
    std::vector<int32_t> ids(count);
    std::mt19937 random(seed);
    for (int32_t& id : ids) id = static_cast<int32_t>(random() % checkpoint.config.vocabulary_size);
    return ids;
  }

  RandomWeights weights;
  Checkpoint checkpoint;
};

}  // namespace gemlet
