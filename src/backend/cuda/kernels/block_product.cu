#include "backend/cuda/kernels/block_product.h"
#include "backend/cuda/kernels/tile.cuh"

namespace gemlet::cuda {
namespace {

constexpr int kWarpStrips = 2;
constexpr int kThreads = kBlockOutputs / kStripRows / kWarpStrips * kWarp;
constexpr int kRowGroups = kBlockRows / 16;
constexpr int kStages = 3;

// One tile's width of the block's rows and strips.
template <class Tile>
struct alignas(16) Stage {
  static constexpr int kCols = Tile::kSteps * kStepCols;
  uint16_t in[kBlockRows][kCols + 8];
  uint8_t tiles[kThreads / kWarp][kWarpStrips][Tile::kBytes];
};

using Sums = float[kRowGroups][2 * kWarpStrips][4];

template <class Tile>
__device__ void multiply_stage(const Stage<Tile>& stage, int rows, Sums& sums) {
  const int lane = lane_index();
  const Tile tiles[kWarpStrips] = {{stage.tiles[warp_index()][0], lane}, {stage.tiles[warp_index()][1], lane}};
#pragma unroll
  for (int step = 0; step < Tile::kSteps; ++step) {
    uint32_t weights[kWarpStrips][4];
#pragma unroll
    for (int i = 0; i < 4 * kWarpStrips; ++i) weights[i / 4][i % 4] = pack_bf16(tiles[i / 4].values(4 * step + i % 4));
#pragma unroll
    for (int group = 0; group < kRowGroups; ++group) {
      if (group == kRowGroups / 2 && rows <= kBlockRows / 2) break;
      uint32_t in[4];
      load_matrices(in, &stage.in[group * 16 + lane % 16][step * kStepCols + lane / 16 * 8]);
#pragma unroll
      for (int eight = 0; eight < 2 * kWarpStrips; ++eight) {
        multiply_bf16(sums[group][eight], in, weights[eight / 2][eight % 2], weights[eight / 2][eight % 2 + 2]);
      }
    }
  }
}

// Rows of bfloat16 have an even length.
__device__ float2 load_pair(const AnyRows& rows, int row, int col, bool has_second) {
  const int64_t at = int64_t{row} * rows.stride + col;
  if (rows.is_bf16) return unpack_bf16(static_cast<const uint32_t*>(rows.data)[at / 2]);
  const float* values = static_cast<const float*>(rows.data) + at;
  return {values[0], has_second ? values[1] : 0};
}

__device__ __noinline__ void write_pair(const BlockArgs& args, int row, int col, float2 pair) {
  if (col >= args.weight.rows) return;
  const bool has_second = col + 1 < args.weight.rows;
  if (args.factor.data) {
    const float2 factor = load_pair(args.factor, row, col, has_second);
    pair = {gelu(pair.x) * factor.x, gelu(pair.y) * factor.y};
  }
  const int64_t at = int64_t{row} * args.out.stride + col;
  if (args.out.is_bf16) {
    static_cast<uint32_t*>(args.out.data)[at / 2] = pack_bf16(pair);
  } else {
    static_cast<float*>(args.out.data)[at] = pair.x;
    if (has_second) static_cast<float*>(args.out.data)[at + 1] = pair.y;
  }
}

template <class Tile>
__global__ void __launch_bounds__(kThreads, 2) block_product(const __grid_constant__ BlockArgs args) {
  constexpr int kCols = Stage<Tile>::kCols;
  __shared__ int in_rows[kBlockRows];
  __shared__ int out_rows[kBlockRows];
  take_turn();
  const int first_row = blockIdx.y * kBlockRows;
  const ExpertBatch batch =
      args.batches ? args.batches[blockIdx.y] : ExpertBatch{0, first_row, min(kBlockRows, args.rows - first_row)};
  const int64_t weight_offset = args.places.offset_of(batch.expert);
  if (batch.count == 0 || weight_offset < 0) return;
  if (threadIdx.x < kBlockRows) {
    const int index = batch.first + min(static_cast<int>(threadIdx.x), batch.count - 1);
    out_rows[threadIdx.x] = args.batches ? args.sorted_choices[index] : index;
    in_rows[threadIdx.x] = out_rows[threadIdx.x] / args.choices_per_input;
  }
  __syncthreads();

  const int lane = lane_index();
  const int cols = args.weight.cols;
  const int tile_count = divide_up(cols, kCols);
  const int first_strip = (blockIdx.x * kThreads / kWarp + warp_index()) * kWarpStrips;
  const bool has_outputs = first_strip < args.weight.strips();
  auto* stages = reinterpret_cast<Stage<Tile>*>(shared_memory());

  const auto fetch = [&](int tile) {
    Stage<Tile>& stage = stages[tile % kStages];
#pragma unroll
    for (int first = 0; first < kBlockRows * kCols; first += 8 * kThreads) {
      const int at = first + 8 * threadIdx.x;
      if (at >= kBlockRows * kCols) break;
      const int col = tile * kCols + at % kCols;
      copy_async(&stage.in[at / kCols][at % kCols], args.in + int64_t{in_rows[at / kCols]} * cols + min(col, cols - 8),
                 col < cols);
    }
#pragma unroll
    for (int i = 0; i < kWarpStrips; ++i) {
      const int64_t strip = min(first_strip + i, args.weight.strips() - 1);
      const uint8_t* source = args.weight.tiles + weight_offset + (strip * tile_count + tile) * Tile::kBytes;
#pragma unroll
      for (int first = 0; first < Tile::kBytes; first += 16 * kWarp) {
        const int at = first + 16 * lane;
        if (at < Tile::kBytes) copy_async(stage.tiles[warp_index()][i] + at, source + at);
      }
    }
  };

  Sums sums = {};
#pragma unroll 1
  for (int tile = 1 - kStages; tile < tile_count; ++tile) {
    await_copies<kStages - 2>();
    __syncthreads();
    if (tile + kStages - 1 < tile_count) fetch(tile + kStages - 1);
    end_copy_group();
    if (tile >= 0 && has_outputs) multiply_stage(stages[tile % kStages], batch.count, sums);
  }

#pragma unroll
  for (int half = 0; half < 2 * kRowGroups; ++half) {
    const int row = half * 8 + lane / 4;
    if (row >= batch.count) break;
#pragma unroll
    for (int eight = 0; eight < 2 * kWarpStrips; ++eight) {
      const float(&four)[4] = sums[half / 2][eight];
      write_pair(args, out_rows[row], first_strip * kStripRows + eight * 8 + lane % 4 * 2,
                 {four[half % 2 * 2], four[half % 2 * 2 + 1]});
    }
  }
}

template <class Tile>
struct BlockProduct {
  static Kernel<BlockArgs> kernel() { return {block_product<Tile>, kThreads, kStages * sizeof(Stage<Tile>)}; }
};

}  // namespace

Kernel<BlockArgs> block_product_kernel(Layout layout) { return kernel_for<BlockProduct>(layout); }

}  // namespace gemlet::cuda
