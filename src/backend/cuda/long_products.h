#pragma once

#include <span>

#include "backend/cuda/blas.h"
#include "backend/cuda/kernels/block_product.h"

namespace gemlet::cuda {

// Products of more than kMostBatchRows rows, and those of experts for more than kMaxDecodeRows. Inputs and weights are
// rounded to bfloat16, and sums are float32.
class LongProducts {
 public:
  // The library needs the matrix unpacked, and a quarter of a second to load. Its launches are also in no graph.
  static constexpr int kFewestBlasRows = 257;

  explicit LongProducts(Gpu& gpu) : gpu_(gpu) {}

  static uint64_t workspace_bytes(int rows, int hidden, int widest);

  // The rows as bfloat16, without gaps, until the next call.
  const uint16_t* round(const Input& in);

  struct Target {
    TiledMatrix weight;
    Tensor out;
  };
  void project(const uint16_t* in, std::span<const Target> targets);

  // out = gelu(in · gateᵀ) * (in · upᵀ), or * factor, which may be `out`.
  void project_gated(const uint16_t* in, const TiledMatrix& gate, const TiledMatrix& up, Tensor out);
  void project_gated(const uint16_t* in, const TiledMatrix& gate, Tensor factor, Tensor out);

  // Null unless the library is there, and suits a result of this shape with at least so many rows.
  Blas* blas_for(const Tensor& out, int fewest_rows = kFewestBlasRows);

  void discard_workspace();

 private:
  void launch(BlockArgs args, Layout layout);
  void multiply_with_blas(const uint16_t* in, int rows, const TiledMatrix& weight, AnyRows out);

  Gpu& gpu_;
  std::optional<std::unique_ptr<Blas>> blas_;  // Unset until first wanted.
  Workspace rounded_{gpu_};
  Workspace unpacked_{gpu_};
  Workspace gates_{gpu_};
  Workspace partial_{gpu_};

  // A gated product leaves its result in `gates_`, already rounded for the product that usually follows.
  Tensor gated_;
  const uint16_t* gated_rows_ = nullptr;
  uint64_t gated_launch_ = 0;
};

}  // namespace gemlet::cuda
