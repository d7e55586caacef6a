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

// Rearranges a matrix into tiles. One warp for each tile.
struct RepackArgs {
  StoredRows in;
  TiledMatrix out;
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
