#pragma once

#include "backend/cuda/row_ops.h"

namespace gemlet::cuda {

// The matrix of a weight, less the rows that `out` has no columns for.
TiledMatrix matrix_for(const Weight& weight, const Tensor& out);

// Products of up to kMaxDecodeRows rows.
class ShortProducts {
 public:
  ShortProducts(Gpu& gpu, RowOps& row_ops) : gpu_(gpu), row_ops_(row_ops) {}

  void project(const Input& in, std::span<const Projection> projections);
  void project_gated(const Input& in, const TiledMatrix& gate, const TiledMatrix& up, Tensor out);
  void project_gated(const Input& in, const TiledMatrix& gate, Tensor factor, Tensor out);

  // The arguments of a plain product, to which a caller may add experts.
  static StreamArgs begin(const Input& in);

  // Finish those arguments, and launch.
  void launch(StreamArgs args, const TiledMatrix& weight, Tensor out);
  void launch_gated(StreamArgs args, const TiledMatrix& gate, const TiledMatrix& up, Tensor out);

 private:
  void launch(StreamArgs args, Layout layout);
  void spread(Kernel<StreamArgs>& kernel, int blocks);

  Gpu& gpu_;
  RowOps& row_ops_;
  uint64_t covering_launch_ = 0;  // The last that had a block on nearly every multiprocessor.
};

}  // namespace gemlet::cuda
