// The product of block_product.h on the warpgroup instructions of sm_90a, which no other card has.
#pragma once

#include "backend/cuda/hopper/warpgroup.h"
#include "backend/cuda/kernels/block_product.h"

namespace gemlet::cuda {

// A block takes one of these numbers of rows. Two blocks fit a multiprocessor's registers.
inline constexpr std::array kWarpgroupRows = {32, 64, 128};
constexpr int kWarpgroupWeightRows = 128;

// The rows and the weights come to shared memory so many columns at a time.
constexpr int kStageCols = 64;
constexpr int stage_bytes(int rows, Layout layout) {
  return rows * kStageCols * 2 +
         kWarpgroupWeightRows / kStripRows * kStageCols / layout.tile_cols() * layout.tile_bytes();
}

// The sums then leave through the same memory, in rows of so many floats.
constexpr int kSumsStride = kWarpgroupWeightRows + 4;

// The grid is as for the wide kernel. The caller gives it shared memory for its `stages`, at least two, and for its
// sums. It is null if the build has no code for sm_90a.
Kernel<BlockArgs> warpgroup_product_kernel(Layout layout, int rows);

}  // namespace gemlet::cuda
