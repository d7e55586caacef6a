#pragma once

#include "backend/cpu/workers.h"
#include "backend/tower_ops.h"

namespace gemlet::cpu {

class CpuTowerOps : public TowerOps {
 public:
  explicit CpuTowerOps(Workers& workers) : workers_(workers) {}

  void discard_workspace() { workspace_.discard(); }

  // In tower_products.cpp.
  uint64_t workspace_bytes(const TowerSize& size) const override;
  void linear(const Input& in, const Linear& linear, Tensor out) override;
  void attend_all(Tensor queries, Tensor keys, Tensor values, int head_dim) override;

  void add(Tensor x, Tensor other) override;
  void shift_and_scale(Tensor x, const float* shift, const float* scale) override;
  void layer_norm(Tensor x, LayerNorm norm) override;
  void rectify(Tensor x) override;
  void gate(Gate function, Tensor x, Tensor factor) override;
  void add_positions(PlaceGrid grid, Tensor by_x, Tensor by_y) override;
  void turn(PlaceGrid grid, int head_dim, float base) override;
  void pool(PlaceGrid grid, int side, float scale, Tensor out) override;
  void gather_windows(PlaceGrid grid, int first_place, bool channels_first, Tensor out) override;
  void convolve_past(Tensor x, Tensor taps, Tensor out) override;
  void attend_recent(Tensor queries, Tensor keys, Tensor values, Tensor by_distance, int head_dim, float cap) override;

 private:
  // Calls work(row, its index) for each row.
  template <class Work>
  void for_each_row(Tensor x, const Work& work) {
    workers_.for_each_row(x.rows, x.cols, [&](int row, int /*thread*/) { work(x.row(row), row); });
  }

  Workers& workers_;
  Workspace workspace_;
};

}  // namespace gemlet::cpu
