#pragma once

#include "backend/cuda/long_products.h"
#include "backend/cuda/row_ops.h"
#include "backend/tower_ops.h"

namespace gemlet::cuda {

// Products and `attend_all` round their operands to float16. All else is float32.
class CudaTowerOps : public TowerOps {
 public:
  CudaTowerOps(Gpu& gpu, RowOps& row_ops, LongProducts& long_products)
      : gpu_(gpu), row_ops_(row_ops), long_products_(long_products) {}

  int tile_rows() const override { return 2560; }  // All the patches of 280 soft tokens.
  uint64_t workspace_bytes(const TowerSize& size) const override;
  void reserve_workspace(const TowerSize& size) override;
  void discard_workspace() { workspace_.discard(); }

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
  template <class Formula>
  void fill(const Formula& formula);

  Gpu& gpu_;
  RowOps& row_ops_;
  LongProducts& long_products_;
  Workspace workspace_{gpu_};  // For one op at a time.
};

}  // namespace gemlet::cuda
