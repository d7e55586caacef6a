// The two launches of Backend::add_low_rank.
#pragma once

#include "backend/cuda/kernels/kernel.h"

namespace gemlet::cuda {

struct LowRankTarget {
  LowRank factors;
  Tensor inner;
  Tensor out;

  bool operator==(const LowRankTarget&) const = default;
};

struct LowRankArgs {
  Tensor in;
  Norm norm;
  bool is_normed = false;
  LowRankTarget targets[3];
  float* copy = nullptr;  // Gets the result of a lone target, without gaps.

  bool operator==(const LowRankArgs&) const = default;
};

// A grid is [pieces of the columns, pieces of the rows, targets]. In decoding, no row's result depends on the others.
struct LowRankKernel {
  Kernel<LowRankArgs> kernel;
  int block_cols;
  int block_rows;
};

// inner = in · aᵀ
LowRankKernel shrink_kernel(int rows);

// out += scale * inner · b
LowRankKernel expand_kernel(int rows);

}  // namespace gemlet::cuda
