// TowerOps::linear. Its operands are float16, which has three more bits than bfloat16: a tower magnifies rounding
// errors far more than the decoder does.
#pragma once

#include "backend/cuda/kernels/kernel.h"
#include "backend/tower_ops.h"

namespace gemlet::cuda {

// Rows of float16 without gaps. One that would not suit the type's range has been divided by a power of two.
struct HalfRows {
  uint16_t* values = nullptr;
  float* factors = nullptr;  // That power, or 1, for each row.
  int depth = 0;             // Values in a row, a multiple of 32.
};

// out = clamp(in), normed first if asked, then zeros up to `padded_cols`, and all that again if the row has room.
// One block for each row.
struct HalveArgs {
  Tensor in;
  Norm norm;
  bool is_normed = false;
  Bounds bounds;
  int padded_cols = 0;
  HalfRows out;
};
Kernel<HalveArgs> halve_kernel();

// out = clamp(in · weightᵀ * factor)
struct HalfProductArgs {
  HalfRows in;
  const uint16_t* weight = nullptr;  // [out.cols, in.depth]
  Bounds bounds;
  Tensor out;
};

// A block takes so many rows, by blockIdx.y, to as many outputs, by blockIdx.x.
constexpr int kHalfBlockSide = 128;
Kernel<HalfProductArgs> half_product_kernel();

// Finishes the same, where `out` already holds in · weightᵀ. One block for each row.
Kernel<HalfProductArgs> finish_product_kernel();

}  // namespace gemlet::cuda
