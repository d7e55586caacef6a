#pragma once

#include <span>

#include "backend/cuda/blas.h"
#include "backend/cuda/block_products.h"

namespace gemlet::cuda {

// Products of too many rows for ShortProducts, and those of experts for more than kMaxDecodeRows. Inputs and weights
// are rounded to bfloat16, and sums are float32.
class LongProducts {
 public:
  LongProducts(Gpu& gpu, RowOps& row_ops, BlockProducts& blocks) : gpu_(gpu), row_ops_(row_ops), blocks_(blocks) {}

  static uint64_t workspace_bytes(int rows, int hidden, int widest);

  // The rows as bfloat16, without gaps, until the next call.
  const uint16_t* round(const Input& in);

  // Where the next launch may round all that it writes to `result`, which saves a launch if a product follows on that.
  // Null if the shape does not allow it.
  uint16_t* offer(const Tensor& result);
  void renew_offer() { offered_launch_ = gpu_.queue.launch_count(); }  // If it took more than one launch.

  struct Target {
    TiledMatrix weight;
    Tensor out;
  };
  void project(const uint16_t* in, std::span<const Target> targets);

  // out = gelu(in · gateᵀ) * (in · upᵀ), or * factor, which may be `out`.
  void project_gated(const uint16_t* in, const TiledMatrix& gate, const TiledMatrix& up, Tensor out);
  void project_gated(const uint16_t* in, const TiledMatrix& gate, Tensor factor, Tensor out);

  // Null unless the library is there, and suits a result of this shape with at least so many rows.
  Blas* blas_for(const Tensor& out, int fewest_rows);

  // Loads the library and its first kernel now, which takes seconds from a cold disk.
  void warm_up();

  void discard_workspace();

 private:
  // cuBLAS needs the matrix unpacked, and a quarter of a second to load. Its launches are also in no graph. So it takes
  // over only from so many rows, the second number being for a card with warpgroups.
  static constexpr int kFewestBlasRows = 257;
  static constexpr int kFewestBlasRowsBesideWarpgroups = 1025;

  int fewest_blas_rows() const {
    return gpu_.queue.card().has_warpgroups ? kFewestBlasRowsBesideWarpgroups : kFewestBlasRows;
  }
  Blas* blas_for(const Tensor& out) { return blas_for(out, fewest_blas_rows()); }
  void multiply_gated(BlockArgs args, Layout layout, const Tensor& out);
  void multiply_with_blas(const uint16_t* in, int rows, const TiledMatrix& weight, AnyRows out);

  Gpu& gpu_;
  RowOps& row_ops_;
  BlockProducts& blocks_;
  std::optional<std::unique_ptr<Blas>> blas_;  // Unset until first wanted.
  Workspace rounded_{gpu_};
  Workspace unpacked_{gpu_};
  Workspace offered_rows_{gpu_};
  Tensor offered_;
  const uint16_t* offered_at_ = nullptr;
  uint64_t offered_launch_ = 0;
};

}  // namespace gemlet::cuda
