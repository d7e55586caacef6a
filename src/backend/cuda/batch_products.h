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

  // Where the next launch may stage all that it writes to `result`, which saves a launch if a product follows on that.
  // It has no values if the shape does not allow it.
  StagedRows offer(const Tensor& result);

  // Takes the targets, the gate and the teams from `product`.
  void launch(const StreamArgs& product, Layout layout);

 private:
  StagedRows reserve(int which, const Tensor& x);

  Gpu& gpu_;
  RowOps& row_ops_;
  std::array<Workspace, 2> rows_{Workspace(gpu_), Workspace(gpu_)};  // One holds `in_`; the other may hold `offered_`.
  Workspace inverse_rms_{gpu_};
  int in_at_ = 0;
  StagedRows in_;
  float* in_inverse_rms_ = nullptr;

  Tensor offered_;
  uint64_t offered_launch_ = 0;
};

}  // namespace gemlet::cuda
