#include "backend/cuda/kernels/tile.cuh"
#include "backend/cuda/kernels/unpack.h"

namespace gemlet::cuda {
namespace {

constexpr int kThreads = 256;

// A tile passes through shared memory, so that its rows leave in whole cache lines.
template <class Tile>
__global__ void __launch_bounds__(kThreads) unpack(const UnpackArgs args) {
  constexpr int kCols = Tile::kSteps * kStepCols;
  __shared__ alignas(16) uint32_t staged[kThreads / kWarp][kStripRows][kCols / 2 + 4];
  take_turn();
  const int lane = lane_index();
  const int index = thread_in_grid() / kWarp;
  const int per_strip = divide_up(args.in.cols, kCols);
  if (index / per_strip >= args.in.strips()) return;

  auto& rows = staged[warp_index()];
  const Tile tile(args.in.tiles + int64_t{index} * Tile::kBytes, lane);
  const auto stage = [&](auto pack) {
#pragma unroll
    for (int pair = 0; pair < 4 * Tile::kSteps; ++pair) {
      rows[row_of_pair(lane, pair)][col_of_pair(lane, pair) / 2] = pack(tile.values(pair));
    }
  };
  if (args.as == Unpacking::bf16) {
    stage([](float2 values) { return pack_bf16(values); });
  } else {
    stage([&](float2 values) {
      const float2 taken = args.as == Unpacking::f16 ? float2{} : __half22float2(__float22half2_rn(values));
      return pack_f16(values.x - taken.x, values.y - taken.y);
    });
  }
  __syncwarp();
  uint16_t* out = args.out + int64_t{index / per_strip} * kStripRows * args.stride + index % per_strip * kCols;
#pragma unroll
  for (int step = 0; step < Tile::kSteps; ++step) {
    const int at = (step * kWarp + lane) * 8;
    *reinterpret_cast<uint4*>(out + at / kCols * args.stride + at % kCols) =
        *reinterpret_cast<const uint4*>(&rows[at / kCols][at % kCols / 2]);
  }
}

// Four threads take the places of the lanes that hold the row in one tile.
template <class Tile>
__global__ void __launch_bounds__(kThreads) gather(const GatherArgs args) {
  constexpr int kCols = Tile::kSteps * kStepCols;
  take_turn();
  const int row = args.ids[blockIdx.x];
  const int lane = row % 8 * 4 + threadIdx.x % 4;
  const uint8_t* strip = args.in.tiles + int64_t{row / kStripRows} * divide_up(args.in.cols, kCols) * Tile::kBytes;
  float* out = row_of(args.out, blockIdx.x);
  for (int index = threadIdx.x / 4; index * kCols < args.out.cols; index += kThreads / 4) {
    const Tile tile(strip + index * Tile::kBytes, lane);
#pragma unroll
    for (int pair = 0; pair < 4 * Tile::kSteps; ++pair) {
      if (row_of_pair(lane, pair) != row % kStripRows) continue;
      const int col = index * kCols + col_of_pair(lane, pair);
      const float2 values = tile.values(pair);
      if (col < args.out.cols) out[col] = values.x * args.scale;
      if (col + 1 < args.out.cols) out[col + 1] = values.y * args.scale;
    }
  }
}

template <class Tile>
struct Unpack {
  static Kernel<UnpackArgs> kernel() { return {unpack<Tile>, kThreads}; }
};

template <class Tile>
struct Gather {
  static Kernel<GatherArgs> kernel() { return {gather<Tile>, kThreads}; }
};

}  // namespace

Kernel<UnpackArgs> unpack_kernel(Layout layout) { return kernel_for<Unpack>(layout); }
Kernel<GatherArgs> gather_kernel(Layout layout) { return kernel_for<Gather>(layout); }

}  // namespace gemlet::cuda
