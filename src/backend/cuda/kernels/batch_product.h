// The product of up to kMostBatchRows rows with a matrix, with the same bits as stream_product gives each row alone.
//
// The rows would not fit in shared memory, so they are rounded once and every warp reads them from L2. To save on that,
// a team takes a bundle of strips at a time, and each member multiplies its part of the rows with all of them. Units,
// teams and chunks are those of stream_product.h.
#pragma once

#include "backend/cuda/kernels/staged_rows.h"
#include "backend/cuda/kernels/stream_product.h"

namespace gemlet::cuda {

constexpr int kBundleStrips = 4;

// Stages rows, times the weights of their norm. The grid is [rows, 1], or without a norm [rows, runs of kWidestUpdate].
struct StageArgs {
  Tensor in;
  RowUpdate update;  // If it has a branch, it is done to `in` first.
  Norm norm;
  StagedRows out;
  float* inverse_rms = nullptr;  // Gets the rest of the norm, by row. Null for no norm.

  bool operator==(const StageArgs&) const = default;
};
Kernel<StageArgs> stage_kernel();

// The grid is [runs of units, runs of `groups` groups of rows].
struct BatchArgs {
  StagedRows in;
  const float* inverse_rms = nullptr;

  StreamTarget targets[3];
  const uint8_t* up = nullptr;  // With this or a factor, the only target is a gate.
  Tensor factor;
  StagedRows staged;  // If given, it gets what the only target gets.

  int units = 0;         // Of all targets.
  int bundle_units = 0;  // At most.
  int team_size = 0;

  bool operator==(const BatchArgs&) const = default;
};
Kernel<BatchArgs> batch_product_kernel(Layout layout, int groups);  // For 1 or 2 groups.

}  // namespace gemlet::cuda
