#include "backend/cuda/kernels/low_rank.h"
#include "backend/cuda/kernels/primitives.cuh"

namespace gemlet::cuda {
namespace {

constexpr int kExpandThreads = 128;

// In decoding, the time of these kernels is that of their trips to memory. So a thread loads its factors while earlier
// launches still run, and then asks for all of its inputs at once. It holds kRuns runs of four columns at a time.
template <int kRows, int kRanks, int kThreads, int kRuns>
__global__ void __launch_bounds__(kThreads) shrink(const __grid_constant__ LowRankArgs args) {
  const LowRankTarget& target = args.targets[blockIdx.z];
  const int cols = args.in.cols;
  const int runs = cols / 4;
  const int first_rank = blockIdx.x * kRanks;
  const int first_row = blockIdx.y * kRows;
  const bool has_work = first_rank < target.factors.rank;
  const uint2* a = reinterpret_cast<const uint2*>(target.factors.a) + int64_t{first_rank} * runs;

  float4 weights[kRuns];
  uint2 factors[kRuns][kRanks];
  const auto load = [&](int first) {
#pragma unroll
    for (int i = 0; i < kRuns; ++i) {
      const int at = first + i * kThreads;
      weights[i] = at < runs ? four_or_ones(args.norm.weight, at) : splat(0);
#pragma unroll
      for (int k = 0; k < kRanks; ++k) factors[i][k] = at < runs ? a[k * runs + at] : uint2{};
    }
  };
  admit_successor();
  if (has_work) load(threadIdx.x);
  await_predecessors();
  if (!has_work) return;

  float sums[kRows][kRanks + 1] = {};  // The last is of the row's squares.
  for (int first = threadIdx.x; first < runs; first += kRuns * kThreads) {
    if (first >= kThreads) load(first);
#pragma unroll
    for (int i = 0; i < kRuns; ++i) {
      const int at = first + i * kThreads;
#pragma unroll
      for (int r = 0; r < kRows; ++r) {
        const float4 raw = at < runs ? four_at(row_of(args.in, min(first_row + r, args.in.rows - 1)), at) : splat(0);
        const float4 x = raw * weights[i];
        sums[r][kRanks] += sum_of_squares(raw);
#pragma unroll
        for (int k = 0; k < kRanks; ++k) {
          const float2 low = unpack_f16(factors[i][k].x);
          const float2 high = unpack_f16(factors[i][k].y);
          sums[r][k] = fmaf(x.x, low.x, fmaf(x.y, low.y, fmaf(x.z, high.x, fmaf(x.w, high.y, sums[r][k]))));
        }
      }
    }
  }

  __shared__ BlockSum totals[kRows][kRanks + 1];
#pragma unroll
  for (int r = 0; r < kRows; ++r) {
#pragma unroll
    for (int k = 0; k <= kRanks; ++k) totals[r][k].add(sums[r][k]);
  }
  __syncthreads();
  const int r = threadIdx.x / kRanks;
  const int k = threadIdx.x % kRanks;
  if (r >= kRows || first_row + r >= args.in.rows) return;
  const float inverse = args.is_normed ? inverse_rms(totals[r][kRanks].total(), cols, args.norm.epsilon) : 1;
  row_of(target.inner, first_row + r)[first_rank + k] = totals[r][k].total() * inverse;
}

// A warp takes one block of outputs, two for each lane, and holds kRanks of their factors at a time.
template <int kRows, int kRanks>
__global__ void __launch_bounds__(kExpandThreads) expand(const __grid_constant__ LowRankArgs args) {
  static_assert(LowRank::kBlockOutputs == 2 * kWarp);
  const LowRankTarget& target = args.targets[blockIdx.z];
  const int rank = target.factors.rank;
  const Tensor& out = target.out;
  const int col = 2 * static_cast<int>(thread_in_grid());
  const bool has_both = col + 1 < out.cols;
  const int first_row = blockIdx.y * kRows;
  const uint32_t* b = reinterpret_cast<const uint32_t*>(target.factors.b) +
                      int64_t{col / LowRank::kBlockOutputs} * rank * kWarp + lane_index();

  uint32_t factors[kRanks];
  const auto load = [&](int first) {
#pragma unroll
    for (int k = 0; k < kRanks; ++k) factors[k] = first + k < rank ? b[(first + k) * kWarp] : 0;
  };
  admit_successor();
  if (col < out.cols) load(0);
  await_predecessors();
  if (col >= out.cols) return;

  float2 before[kRows];
#pragma unroll
  for (int r = 0; r < kRows; ++r) {
    const float* mine = row_of(out, min(first_row + r, out.rows - 1)) + col;
    before[r] = {mine[0], has_both ? mine[1] : 0};
  }
  float2 sums[kRows] = {};
  for (int first = 0; first < rank; first += kRanks) {
    if (first > 0) load(first);
#pragma unroll
    for (int k = 0; k < kRanks; ++k) {
      const float2 pair = unpack_f16(factors[k]);
#pragma unroll
      for (int r = 0; r < kRows; ++r) {
        const float weight = first + k < rank ? row_of(target.inner, min(first_row + r, out.rows - 1))[first + k] : 0;
        sums[r] = {fmaf(weight, pair.x, sums[r].x), fmaf(weight, pair.y, sums[r].y)};
      }
    }
  }
#pragma unroll
  for (int r = 0; r < kRows; ++r) {
    if (first_row + r >= out.rows) return;
    const float scale = target.factors.scale;
    const float2 result = {fmaf(sums[r].x, scale, before[r].x), fmaf(sums[r].y, scale, before[r].y)};
    const auto store = [&](float* to) {
      to[0] = result.x;
      if (has_both) to[1] = result.y;
    };
    store(row_of(out, first_row + r) + col);
    if (args.copy) store(args.copy + (first_row + r) * out.cols + col);
  }
}

template <int kRows, int kRanks, int kThreads, int kRuns>
LowRankKernel shrink_with() {
  return {{shrink<kRows, kRanks, kThreads, kRuns>, kThreads}, kRanks, kRows};
}

}  // namespace

LowRankKernel shrink_kernel(int rows) {
  return rows <= kMaxDecodeRows ? shrink_with<1, 1, 512, 6>() : shrink_with<4, LowRank::kRankStep, 256, 2>();
}

LowRankKernel expand_kernel(int rows) {
  if (rows <= kMaxDecodeRows) return {{expand<1, 16>, kExpandThreads}, 2 * kExpandThreads, 1};
  return {{expand<8, LowRank::kRankStep>, kExpandThreads}, 2 * kExpandThreads, 8};
}

}  // namespace gemlet::cuda
