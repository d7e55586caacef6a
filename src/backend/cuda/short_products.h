#pragma once

#include "backend/cuda/batch_products.h"

namespace gemlet::cuda {

// The matrix of a weight, less the rows that `out` has no columns for.
TiledMatrix matrix_for(const Weight& weight, const Tensor& out);

// Products of up to kMostBatchRows rows. One of two kernels runs them, and a row has the same bits in either.
class ShortProducts {
 public:
  ShortProducts(Gpu& gpu, RowOps& row_ops) : gpu_(gpu), row_ops_(row_ops) {}

  void project(const Input& in, std::span<const Projection> projections);
  void project_gated(const Input& in, const TiledMatrix& gate, const TiledMatrix& up, Tensor out);
  void project_gated(const Input& in, const TiledMatrix& gate, Tensor factor, Tensor out);

  // As in BatchProducts, if a product of these rows would be staged.
  StagedRows offer(const Tensor& result);

  // The arguments of a plain product of up to kMaxDecodeRows rows, to which a caller may add experts.
  static StreamArgs begin(const Input& in);

  // Finish those arguments, and launch.
  void launch(StreamArgs args, const TiledMatrix& weight, Tensor out);
  void launch_gated(StreamArgs args, const TiledMatrix& gate, const TiledMatrix& up, Tensor out);

 private:
  StreamArgs prepare(const Input& in, int ring_bytes);
  void launch(StreamArgs args, Layout layout);
  void spread(Kernel<StreamArgs>& kernel, int blocks);

  Gpu& gpu_;
  RowOps& row_ops_;
  BatchProducts batch_{gpu_, row_ops_};
  bool is_staged_ = false;        // Whether the product that was last prepared is for `batch_`.
  uint64_t covering_launch_ = 0;  // The last that had a block on nearly every multiprocessor.
};

}  // namespace gemlet::cuda
