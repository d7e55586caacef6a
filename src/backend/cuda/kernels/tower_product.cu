#include "backend/cuda/kernels/primitives.cuh"
#include "backend/cuda/kernels/tower_product.h"

namespace gemlet::cuda {
namespace {

constexpr int kRowWarps = 4;
constexpr int kThreads = kRowWarps * kWarp;

// A NaN stays one.
__device__ float clamped(float value, Bounds bounds) {
  return value < bounds.least ? bounds.least : value > bounds.most ? bounds.most : value;
}

// The power of two to take out of a row whose largest magnitude is `highest`. Most rows need none.
__device__ int excess_exponent(float highest) {
  constexpr int kTop = 14;
  const int exponent = max(-100, min(ilogbf(highest), 127));
  return exponent >= -4 && exponent <= kTop ? 0 : exponent - kTop;
}

__global__ void __launch_bounds__(kThreads) halve_rows(const __grid_constant__ HalveArgs args) {
  __shared__ BlockSum squares;
  __shared__ float highest_by_warp[kRowWarps];
  take_turn();
  const float* in = row_of(args.in, blockIdx.x);
  const int cols = args.in.cols;
  const auto weight = [&](int col) { return args.norm.weight ? args.norm.weight[col] : 1; };

  float my_squares = 0;
  float highest = 0;
#pragma unroll 9
  for (int col = threadIdx.x; col < cols; col += kThreads) {
    my_squares = fmaf(in[col], in[col], my_squares);
    highest = fmaxf(highest, fabsf(in[col] * weight(col)));
  }
  squares.add(my_squares);
  highest = warp_max(highest);
  if (lane_index() == 0) highest_by_warp[warp_index()] = highest;
  __syncthreads();
  for (const float other : highest_by_warp) highest = fmaxf(highest, other);

  const float inverse = args.is_normed ? inverse_rms(squares.total(), cols, args.norm.epsilon) : 1;
  const int excess = excess_exponent(
      fmaxf(fabsf(clamped(highest * inverse, args.bounds)), fabsf(clamped(-highest * inverse, args.bounds))));
  if (threadIdx.x == 0) args.out.factors[blockIdx.x] = ldexpf(1, excess);
  const float scale = ldexpf(1, -excess);
  const auto value = [&](int col) {
    return col < cols ? clamped(in[col] * weight(col) * inverse, args.bounds) * scale : 0;
  };

  constexpr int kAtOnce = 5;  // Pairs whose loads are under way together.
  auto* out = reinterpret_cast<uint32_t*>(args.out.values + int64_t{blockIdx.x} * args.out.depth);
  const int pairs = args.padded_cols / 2;
  for (int first = threadIdx.x; first < pairs; first += kAtOnce * kThreads) {
    uint32_t packed[kAtOnce];
#pragma unroll
    for (int i = 0; i < kAtOnce; ++i) {
      const int col = 2 * (first + i * kThreads);
      packed[i] = pack_f16(value(col), value(col + 1));
    }
#pragma unroll
    for (int i = 0; i < kAtOnce; ++i) {
      const int pair = first + i * kThreads;
      if (pair >= pairs) break;
      out[pair] = packed[i];
      if (args.out.depth > args.padded_cols) out[pairs + pair] = packed[i];
    }
  }
}

constexpr int kStages = 4;
constexpr int kStageCols = 32;
constexpr int kWarpSide = kHalfBlockSide / 2;  // The four warps each take a quarter of the block's square.

// Eight more columns keep the rows of a matrix in different banks.
using StagedRows = uint16_t[kHalfBlockSide][kStageCols + 8];

struct alignas(16) HalfStage {
  StagedRows in;
  StagedRows weight;
};

// Past the last of `count` rows, that one comes again.
__device__ void fetch_rows(StagedRows& to, const uint16_t* from, int count, int depth) {
  constexpr int kRowPieces = kStageCols / 8;
  const int col = threadIdx.x % kRowPieces * 8;
#pragma unroll
  for (int first = 0; first < kHalfBlockSide; first += kThreads / kRowPieces) {
    const int row = first + threadIdx.x / kRowPieces;
    copy_async(&to[row][col], from + min(row, count - 1) * depth + col);
  }
}

using WarpSums = float[kWarpSide / 16][kWarpSide / 8][4];

__device__ void add_stage(const HalfStage& stage, int first_row, int first_output, WarpSums& sums) {
  const int lane = lane_index();
#pragma unroll
  for (int col = 0; col < kStageCols; col += 16) {
    uint32_t in[kWarpSide / 16][4];
    uint32_t weights[kWarpSide / 16][4];
#pragma unroll
    for (int i = 0; i < kWarpSide / 16; ++i) {
      load_matrices(in[i], &stage.in[first_row + 16 * i + lane % 16][col + lane / 16 * 8]);
      load_matrices(weights[i], &stage.weight[first_output + 16 * i + lane % 16][col + lane / 16 * 8]);
    }
#pragma unroll
    for (int i = 0; i < kWarpSide / 16; ++i) {
#pragma unroll
      for (int eight = 0; eight < kWarpSide / 8; ++eight) {
        multiply_f16(sums[i][eight], in[i], weights[eight / 2][eight % 2], weights[eight / 2][eight % 2 + 2]);
      }
    }
  }
}

__global__ void __launch_bounds__(kThreads, 2) half_product(const __grid_constant__ HalfProductArgs args) {
  auto* stages = reinterpret_cast<HalfStage*>(shared_memory());
  take_turn();
  const Tensor& out = args.out;
  const int depth = args.in.depth;
  const int block_row = blockIdx.y * kHalfBlockSide;
  const int block_output = blockIdx.x * kHalfBlockSide;
  const int warp_row = warp_index() / 2 * kWarpSide;
  const int warp_output = warp_index() % 2 * kWarpSide;

  WarpSums sums = {};
#pragma unroll 1
  for (int step = 1 - kStages; step < depth / kStageCols; ++step) {
    await_copies<kStages - 2>();
    __syncthreads();
    const int ahead = step + kStages - 1;
    if (const int col = ahead * kStageCols; col < depth) {
      HalfStage& stage = stages[ahead % kStages];
      fetch_rows(stage.in, args.in.values + int64_t{block_row} * depth + col, out.rows - block_row, depth);
      fetch_rows(stage.weight, args.weight + int64_t{block_output} * depth + col, out.cols - block_output, depth);
    }
    end_copy_group();
    if (step >= 0) add_stage(stages[step % kStages], warp_row, warp_output, sums);
  }

  const bool takes_pairs = (out.cols | out.stride) % 2 == 0 && reinterpret_cast<uintptr_t>(out.data) % 8 == 0;
#pragma unroll
  for (int half = 0; half < kWarpSide / 8; ++half) {
    const int row = block_row + warp_row + 8 * half + lane_index() / 4;
    if (row >= out.rows) break;
    const float factor = args.in.factors[row];
#pragma unroll
    for (int eight = 0; eight < kWarpSide / 8; ++eight) {
      const int col = block_output + warp_output + 8 * eight + lane_index() % 4 * 2;
      const float* pair = &sums[half / 2][eight][half % 2 * 2];
      const float2 result{clamped(pair[0] * factor, args.bounds), clamped(pair[1] * factor, args.bounds)};
      float* to = row_of(out, row) + col;
      if (takes_pairs) {
        if (col < out.cols) *reinterpret_cast<float2*>(to) = result;
      } else {
        if (col < out.cols) to[0] = result.x;
        if (col + 1 < out.cols) to[1] = result.y;
      }
    }
  }
}

// As cuBLAS wrote them, the rows are whole runs of four.
__global__ void __launch_bounds__(kThreads) finish_product(const HalfProductArgs args) {
  take_turn();
  const Bounds bounds = args.bounds;
  const float factor = args.in.factors[blockIdx.x];
  if (factor == 1 && bounds.least == -INFINITY && bounds.most == INFINITY) return;
  for (int i = threadIdx.x; i < args.out.cols / 4; i += kThreads) {
    float4& four = four_at(row_of(args.out, blockIdx.x), i);
    const float4 x = four * factor;
    four = {clamped(x.x, bounds), clamped(x.y, bounds), clamped(x.z, bounds), clamped(x.w, bounds)};
  }
}

}  // namespace

Kernel<HalveArgs> halve_kernel() { return {halve_rows, kThreads}; }
Kernel<HalfProductArgs> half_product_kernel() { return {half_product, kThreads, kStages * sizeof(HalfStage)}; }
Kernel<HalfProductArgs> finish_product_kernel() { return {finish_product, kThreads}; }

}  // namespace gemlet::cuda
