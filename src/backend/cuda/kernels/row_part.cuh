// The arithmetic of an add_normed, which has the same bits whichever kernel does it.
#pragma once

#include "backend/cuda/kernels/primitives.cuh"
#include "backend/cuda/kernels/rows.h"

namespace gemlet::cuda {

// One thread's part of a row, in runs of four values. All its loads are under way at once.
template <int kWidest>
struct RowPart {
  static constexpr int kRuns = kWidest / 4 / kRowThreads;

  float4 runs[kRuns] = {};

  // Calls visit(i, at) for each of the thread's runs: it is runs[i] here, and run `at` of the row.
  template <class Visit>
  __device__ static void for_each(int cols, Visit visit) {
#pragma unroll
    for (int i = 0; i < kRuns; ++i) {
      const int at = i * kRowThreads + threadIdx.x;
      if (at < cols / 4) visit(i, at);
    }
  }

  // Null is a row of ones.
  __device__ static RowPart load(const float* row, int cols) {
    RowPart part;
    for_each(cols, [&](int i, int at) { part.runs[i] = four_or_ones(row, at); });
    return part;
  }

  // The first half of a norm, up to its barrier.
  __device__ void weigh(const RowPart& weights, int cols, BlockSum& squares) {
    float mine = 0;
    for_each(cols, [&](int i, int) {
      mine += sum_of_squares(runs[i]);
      runs[i] = runs[i] * weights.runs[i];
    });
    squares.add(mine);
  }

  __device__ float4 added_to(const RowPart& x, int i, float inverse_rms, float scale) const {
    return (x.runs[i] + runs[i] * inverse_rms) * scale;
  }
};

}  // namespace gemlet::cuda
