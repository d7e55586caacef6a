// What attention does the same way in long and short steps.
#pragma once

#include "backend/cuda/kernels/attention.h"
#include "backend/cuda/kernels/primitives.cuh"

namespace gemlet::cuda {

// The kernels are built for heads of up to kDim values, and fill smaller ones up with zeros.
template <template <int> class Family>
auto kernel_for_head(int head_dim) {
  return head_dim <= 128 ? Family<128>::kernel() : head_dim <= 256 ? Family<256>::kernel() : Family<512>::kernel();
}

// The fast sine is accurate only near zero, so whole turns come off first, with 2π in two parts.
__device__ inline float2 cosine_and_sine(float angle) {
  const float turns = rintf(angle * 0.159154943F);
  const float rest = fmaf(turns, 1.74845553e-7F, fmaf(turns, -6.28318548F, angle));
  return {__cosf(rest), __sinf(rest)};
}

// A warp norms, turns and rounds one head. What does not depend on the head's values is done on construction.
template <int kDim>
class HeadPreparer {
 public:
  __device__ HeadPreparer(const RawHeads& heads, int head_dim, int position) : heads_(heads), half_(head_dim / 2) {
    for_each_run([&](int i, int first) {
      weights_[i][0] = four_or_ones(heads.norm.weight, first / 4);
      weights_[i][1] = four_or_ones(heads.norm.weight, (first + half_) / 4);
      const auto turn = [&](int n) {
        return cosine_and_sine(n < heads.turned_pairs ? position * exp2f(n * heads.log2_frequency_step) : 0);
      };
      const float2 turns[4] = {turn(first), turn(first + 1), turn(first + 2), turn(first + 3)};
      cosines_[i] = {turns[0].x, turns[1].x, turns[2].x, turns[3].x};
      sines_[i] = {turns[0].y, turns[1].y, turns[2].y, turns[3].y};
    });
  }

  // Calls store(col, four values) for all of the head, once all of it has been read.
  template <class Store>
  __device__ void prepare(int row, int head, Store store) const {
    const float* raw = row_of(heads_.x, row) + 2 * head * half_;
    float4 values[kRuns][2] = {};
    for_each_run([&](int i, int first) {
      values[i][0] = four_at(raw, first / 4);
      values[i][1] = four_at(raw, (first + half_) / 4);
    });
    float squares = 0;
#pragma unroll
    for (int i = 0; i < kRuns; ++i) squares += sum_of_squares(values[i][0]) + sum_of_squares(values[i][1]);
    squares = warp_sum(squares);
    const float inverse = heads_.is_normed ? inverse_rms(squares, 2 * half_, heads_.norm.epsilon) : 1;
    for_each_run([&](int i, int first) {
      const float4 u = values[i][0] * weights_[i][0];
      const float4 w = values[i][1] * weights_[i][1];
      store(first, pack_f16((u * cosines_[i] - w * sines_[i]) * inverse));
      store(first + half_, pack_f16((w * cosines_[i] + u * sines_[i]) * inverse));
    });
  }

 private:
  static constexpr int kRuns = divide_up(kDim / 2, 4 * kWarp);  // A lane's runs of four pairs.

  template <class Visit>
  __device__ void for_each_run(Visit visit) const {
#pragma unroll
    for (int i = 0; i < kRuns; ++i) {
      if (const int first = 4 * (i * kWarp + lane_index()); first < half_) visit(i, first);
    }
  }

  const RawHeads& heads_;
  int half_;
  float4 weights_[kRuns][2] = {};
  float4 cosines_[kRuns] = {};
  float4 sines_[kRuns] = {};
};

__device__ inline uint2& four_halves(__half* first) { return *reinterpret_cast<uint2*>(first); }

__device__ inline __half* head_at(uint8_t* rows, int capacity, int head, int slot, int head_dim) {
  return reinterpret_cast<__half*>(rows) + (int64_t{head} * capacity + slot) * head_dim;
}

// Runs of eight values are shuffled within a row, so that eight rows never share a bank.
__device__ inline int shuffled_col(int row, int col) { return col ^ (row % 8 * 8); }

// Heads in shared memory.
template <int kRows, int kDim>
struct alignas(16) HeadTile {
  __half values[kRows][kDim];

  __device__ __half* at(int row, int col) { return &values[row][shuffled_col(row, col)]; }

  // A warp starts to copy one head. Unless it is `real`, zeros arrive in its place.
  __device__ void fetch(int row, const __half* head, int head_dim, bool real) {
#pragma unroll
    for (int first = 0; first < kDim; first += 8 * kWarp) {
      const int col = first + 8 * lane_index();
      if (col < kDim) copy_async(at(row, col), head + (col < head_dim ? col : 0), real && col < head_dim);
    }
  }
};

constexpr float kNoScore = -1e30F;  // Finite, so that its difference from itself is 0.

}  // namespace gemlet::cuda
