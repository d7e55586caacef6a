// The ops that need no memory of their own.
#pragma once

#include "backend/vulkan/memory.h"

namespace gemlet::vulkan {

// Each makes `x` from `a` and `b`, as the op of that name in TowerOps does.
enum class Elementwise : int32_t {
  add,
  shift_and_scale,  // Either may have no data.
  rectify,
  gelu,
  sigmoid,
  add_positions,
  turn,                // `a` has the cosines and the sines of each position.
  pool,                // `number` is the side.
  windows_by_channel,  // `number` is the first place.
  windows_by_place,
  convolve_past,
  weighted_sum,  // x[i] = the sum over k of b[i][k] * a[i * b.cols + k]
};

struct ElementwiseArgs {
  Tensor x;
  Tensor a{};
  Tensor b{};
  Elementwise op = Elementwise::add;
  int32_t across = 0;  // Of a grid.
  int32_t number = 0;
  float scale = 1;
};
void run_elementwise(Queue& queue, const ElementwiseArgs& args);

void route(Queue& queue, Tensor scores, const float* expert_scales, Routing out);
void drop_clusters(Queue& queue, const Clusters& clusters, Tensor logits);
void choose_tokens(Queue& queue, Tensor logits, int32_t* ids);

}  // namespace gemlet::vulkan
