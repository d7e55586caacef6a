#pragma once

#include "backend/vulkan/attention.h"
#include "backend/vulkan/products.h"

namespace gemlet::vulkan {

class VulkanTowerOps : public TowerOps {
 public:
  VulkanTowerOps(Context& context, Products& products, Attention& attention)
      : queue_(context.queue), products_(products), attention_(attention), angles_(context) {}

  void discard_workspace() { angles_.discard(); }

  uint64_t workspace_bytes(const TowerSize& size) const override;
  void linear(const Input& in, const Linear& linear, Tensor out) override;
  void add(Tensor x, Tensor other) override;
  void shift_and_scale(Tensor x, const float* shift, const float* scale) override;
  void layer_norm(Tensor x, LayerNorm norm) override;
  void rectify(Tensor x) override;
  void gate(Gate function, Tensor x, Tensor factor) override;
  void add_positions(PlaceGrid grid, Tensor by_x, Tensor by_y) override;
  void turn(PlaceGrid grid, int head_dim, float base) override;
  void attend_all(Tensor queries, Tensor keys, Tensor values, int head_dim) override;
  void pool(PlaceGrid grid, int side, float scale, Tensor out) override;
  void gather_windows(PlaceGrid grid, int first_place, bool channels_first, Tensor out) override;
  void convolve_past(Tensor x, Tensor taps, Tensor out) override;
  void attend_recent(Tensor queries, Tensor keys, Tensor values, Tensor by_distance, int head_dim, float cap) override;

 private:
  Queue& queue_;
  Products& products_;
  Attention& attention_;
  Workspace angles_;
};

}  // namespace gemlet::vulkan
