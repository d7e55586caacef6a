#include "backend/vulkan/tower_ops.h"

#include <algorithm>

#include "backend/grid_angles.h"
#include "backend/vulkan/norms.h"
#include "backend/vulkan/row_ops.h"

namespace gemlet::vulkan {
namespace {

struct RecentArgs {
  Tensor queries;
  Tensor keys;
  Tensor values;
  Tensor by_distance;
  int32_t head_dim;
  float cap;
};

// Shaders only read it.
Tensor as_row(const float* values) { return {const_cast<float*>(values)}; }

}  // namespace

uint64_t VulkanTowerOps::workspace_bytes(const TowerSize& size) const {
  return sizeof(float) * size.patches * size.head_dim / 2 + products_.workspace_bytes(size);
}

void VulkanTowerOps::linear(const Input& in, const Linear& linear, Tensor out) {
  products_.run({.in = in,
                 .weight = static_cast<const LoadedStack&>(*linear.weight).matrices,
                 .out = out,
                 .input_bounds = linear.input,
                 .output_bounds = linear.output,
                 .may_round_weights = false});
}

void VulkanTowerOps::add(Tensor x, Tensor other) { run_elementwise(queue_, {x, other, {}, Elementwise::add}); }

void VulkanTowerOps::shift_and_scale(Tensor x, const float* shift, const float* scale) {
  run_elementwise(queue_, {x, as_row(shift), as_row(scale), Elementwise::shift_and_scale});
}

void VulkanTowerOps::layer_norm(Tensor x, LayerNorm norm) {
  Norms(queue_).centre_and_normalize(x, norm.norm, norm.bias);
}

void VulkanTowerOps::rectify(Tensor x) { run_elementwise(queue_, {.x = x, .op = Elementwise::rectify}); }

void VulkanTowerOps::gate(Gate function, Tensor x, Tensor factor) {
  run_elementwise(queue_, {x, factor, {}, function == Gate::gelu ? Elementwise::gelu : Elementwise::sigmoid});
}

void VulkanTowerOps::add_positions(PlaceGrid grid, Tensor by_x, Tensor by_y) {
  run_elementwise(queue_, {grid.values, by_x, by_y, Elementwise::add_positions, grid.across});
}

void VulkanTowerOps::turn(PlaceGrid grid, int head_dim, float base) {
  const int positions = std::max(grid.across, grid.down());
  const int half = head_dim / 2;
  std::vector<float> angles(static_cast<size_t>(positions) * half);
  fill_grid_angles({angles.data(), positions, half, half}, base);
  const Tensor sent{angles_.send<float>(angles), positions, half, half};
  run_elementwise(queue_, {grid.values, sent, {}, Elementwise::turn, grid.across});
}

void VulkanTowerOps::attend_all(Tensor queries, Tensor keys, Tensor values, int head_dim) {
  attention_.attend_all(queries, keys, values, head_dim);
}

void VulkanTowerOps::pool(PlaceGrid grid, int side, float scale, Tensor out) {
  run_elementwise(queue_, {out, grid.values, {}, Elementwise::pool, grid.across, side, scale});
}

void VulkanTowerOps::gather_windows(PlaceGrid grid, int first_place, bool channels_first, Tensor out) {
  const Elementwise op = channels_first ? Elementwise::windows_by_channel : Elementwise::windows_by_place;
  run_elementwise(queue_, {out, grid.values, {}, op, grid.across, first_place});
}

void VulkanTowerOps::convolve_past(Tensor x, Tensor taps, Tensor out) {
  run_elementwise(queue_, {out, x, taps, Elementwise::convolve_past});
}

void VulkanTowerOps::attend_recent(Tensor queries, Tensor keys, Tensor values, Tensor by_distance, int head_dim,
                                   float cap) {
  queue_.dispatch({"attend_recent"}, {std::min(queries.rows, kMostGroups), queries.cols / head_dim},
                  RecentArgs{queries, keys, values, by_distance, head_dim, cap});
}

}  // namespace gemlet::vulkan
