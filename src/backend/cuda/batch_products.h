#pragma once

#include <array>

#include "backend/cuda/kernels/batch_product.h"
#include "backend/cuda/row_ops.h"

namespace gemlet::cuda {

// Stages rows, and launches batch_product on them.
class BatchProducts {
 public:
  BatchProducts(Gpu& gpu, RowOps& row_ops) : gpu_(gpu), row_ops_(row_ops) {}

  static uint64_t workspace_bytes(int widest);

  // Makes these the rows of the launches that follow.
  void stage(const Input& in);

  // Takes the targets, the gate and the teams from `product`.
  void launch(const StreamArgs& product, Layout layout);

 private:
  StagedRows reserve(int which, const Tensor& x);

  Gpu& gpu_;
  RowOps& row_ops_;
  std::array<Workspace, 2> rows_{Workspace(gpu_), Workspace(gpu_)};  // One holds `in_`; the other may hold `gated_`.
  Workspace inverse_rms_{gpu_};
  int in_at_ = 0;
  StagedRows in_;
  float* in_inverse_rms_ = nullptr;

  // A gated product stages its result for the product that usually follows.
  Tensor gated_;
  uint64_t gated_launch_ = 0;
};

}  // namespace gemlet::cuda
