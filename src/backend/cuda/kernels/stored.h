// Kernels that read weights as a checkpoint stores them.
#pragma once

#include "backend/cuda/kernels/kernel.h"
#include "base/weight_format.h"

namespace gemlet::cuda {

// A Matrix on the card, with what the kernels would otherwise ask of its format.
struct StoredRows {
  Matrix matrix;
  int block_values = 0;
  int block_bytes = 0;

  bool operator==(const StoredRows&) const = default;
};

inline StoredRows stored_rows(const Matrix& matrix) {
  const int block_values = matrix.format.block_values();
  return {matrix, block_values, static_cast<int>(matrix.format.row_bytes(block_values))};
}

// Rearranges up to three matrices into tiles. One row of the grid for each matrix, and one warp for each tile.
struct RepackArgs {
  StoredRows in[3];
  TiledMatrix out[3];
};
Kernel<RepackArgs> repack_kernel();

// out = the leading columns of `in`, times `scale`. One block for each row and each run of as many columns as threads.
struct DecodeArgs {
  StoredRows in;
  Tensor out;
  float scale = 1;

  bool operator==(const DecodeArgs&) const = default;
};
Kernel<DecodeArgs> decode_kernel();

}  // namespace gemlet::cuda
