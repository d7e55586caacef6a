#pragma once

#include "backend/cuda/blas.h"
#include "backend/cuda/kernels/block_product.h"

namespace gemlet::cuda {

// Products of more than kMostBatchRows rows, and those of experts for more than kMaxDecodeRows. Inputs and weights are
// rounded to bfloat16, and sums are float32.
class LongProducts {
 public:
  explicit LongProducts(Gpu& gpu) : gpu_(gpu) {}

  static uint64_t workspace_bytes(int rows, int hidden, int widest);

  // The rows as bfloat16, without gaps, until the next call.
  const uint16_t* round(const Input& in);

  void project(const uint16_t* in, const TiledMatrix& weight, Tensor out);

  // out = gelu(in · gateᵀ) * factor, which may be `out`.
  void project_gated(const uint16_t* in, const TiledMatrix& gate, Tensor factor, Tensor out);

  // Launches block_product_kernel over so many blocks of rows.
  void launch(const BlockArgs& args, int row_blocks);

  // Null unless the library is there, and is the best way to a result of this shape.
  Blas* blas_for(const Tensor& out);

  void discard_workspace();

 private:
  void multiply_with_blas(const uint16_t* in, int rows, const TiledMatrix& weight, AnyRows out);

  Gpu& gpu_;
  std::optional<std::unique_ptr<Blas>> blas_;  // Unset until first wanted.
  Workspace rounded_{gpu_};
  Workspace unpacked_{gpu_};
  Workspace gates_{gpu_};

  // A gated product leaves its result in `gates_`, already rounded for the product that usually follows.
  Tensor gated_;
  const uint16_t* gated_rows_ = nullptr;
  uint64_t gated_launch_ = 0;
};

}  // namespace gemlet::cuda
