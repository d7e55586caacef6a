#include "backend/cuda/kernels/block_product.cuh"
#include "backend/cuda/kernels/tile.cuh"

namespace gemlet::cuda {
namespace {

// Neighbouring outputs; or in a gated product, the gate and the other matrix for the same ones.
constexpr int kWarpStrips = 2;

constexpr int threads_of(int weight_rows) { return weight_rows / kStripRows / kWarpStrips * kWarp; }

// Brings a block's rows and weights to shared memory, a tile's width at a time.
template <class Tile, int kRows, int kThreads, int kStages>
class Pipeline {
 public:
  static constexpr int kCols = Tile::kSteps * kStepCols;

  struct alignas(16) Stage {
    uint16_t in[kRows][kCols + 8];
    uint8_t tiles[kThreads / kWarp][kWarpStrips][Tile::kBytes];
  };
  static constexpr int kSharedBytes = kStages * sizeof(Stage);

  __device__ Pipeline(const BlockArgs& args, const BlockOutputs& outputs, const ExpertBatch& batch,
                      int64_t weight_offset)
      : args_(args), tile_count_(divide_up(args.cols, kCols)) {
#pragma unroll
    for (int i = 0; i < kCopies; ++i) {
      const int row = (i * kThreads + threadIdx.x) * 8 / kCols;
      in_rows_[i] = row < batch.count ? input_row(args, batch.first + row) : -1;
    }
    const int last_strip = divide_up(outputs.target->outputs, kStripRows) - 1;
#pragma unroll
    for (int i = 0; i < kWarpStrips; ++i) {
      const int64_t strip = min(first_output(args, outputs, i) / kStripRows, last_strip);
      const uint8_t* matrix = args.up && i == 1 ? args.up : outputs.target->tiles;
      strips_[i] = matrix + weight_offset + strip * tile_count_ * Tile::kBytes + 16 * lane_index();
    }
  }

  // Of one of the warp's strips.
  __device__ static int first_output(const BlockArgs& args, const BlockOutputs& outputs, int strip) {
    return outputs.first + (args.up ? warp_index() : warp_index() * kWarpStrips + strip) * kStripRows;
  }

  // Calls multiply(stage) for each tile of the block's part. The rows past its batch hold anything.
  template <class Multiply>
  __device__ void run(Multiply multiply) const {
    const int first = tile_count_ * blockIdx.z / gridDim.z;
    const int count = tile_count_ * (blockIdx.z + 1) / gridDim.z - first;
    auto* stages = reinterpret_cast<Stage*>(shared_memory());
#pragma unroll 1
    for (int i = 1 - kStages; i < count; ++i) {
      await_copies<kStages - 2>();
      __syncthreads();
      if (const int next = i + kStages - 1; next < count)
        fetch(stages[static_cast<unsigned>(next) % kStages], first + next);
      end_copy_group();
      if (i >= 0) multiply(stages[static_cast<unsigned>(i) % kStages]);
    }
  }

 private:
  static constexpr int kCopies = divide_up(kRows * kCols, 8 * kThreads);  // Of the rows, by each thread.

  __device__ void fetch(Stage& stage, int tile) const {
#pragma unroll
    for (int i = 0; i < kCopies; ++i) {
      const int at = (i * kThreads + threadIdx.x) * 8;
      const int col = tile * kCols + at % kCols;
      if (in_rows_[i] < 0) continue;
      copy_async(&stage.in[at / kCols][at % kCols],
                 args_.in + int64_t{in_rows_[i]} * args_.cols + min(col, args_.cols - 8), col < args_.cols);
    }
#pragma unroll
    for (int i = 0; i < kWarpStrips; ++i) {
#pragma unroll
      for (int first = 0; first < Tile::kBytes; first += 16 * kWarp) {
        const int at = first + 16 * lane_index();
        if (at < Tile::kBytes) copy_async(stage.tiles[warp_index()][i] + at, strips_[i] + tile * Tile::kBytes + first);
      }
    }
  }

  const BlockArgs& args_;
  int tile_count_;
  int in_rows_[kCopies];  // Negative for none.
  const uint8_t* strips_[kWarpStrips];
};

template <class Tile>
using WidePipeline = Pipeline<Tile, kWideBlock.rows, threads_of(kWideBlock.weight_rows), Tile::kBytes <= 640 ? 4 : 3>;

constexpr int kRowGroups = kWideBlock.rows / 16;
using WideSums = float[kRowGroups][2 * kWarpStrips][4];

template <class Tile>
__device__ void multiply_wide(const typename WidePipeline<Tile>::Stage& stage, int rows, WideSums& sums) {
  const int lane = lane_index();
  const Tile tiles[kWarpStrips] = {{stage.tiles[warp_index()][0], lane}, {stage.tiles[warp_index()][1], lane}};
#pragma unroll
  for (int step = 0; step < Tile::kSteps; ++step) {
    uint32_t weights[kWarpStrips][4];
#pragma unroll
    for (int i = 0; i < 4 * kWarpStrips; ++i) weights[i / 4][i % 4] = tiles[i / 4].rounded(4 * step + i % 4);
#pragma unroll
    for (int group = 0; group < kRowGroups; ++group) {
      if (group == kRowGroups / 2 && rows <= kWideBlock.rows / 2) break;
      uint32_t in[4];
      load_matrices(in, &stage.in[group * 16 + lane % 16][step * kStepCols + lane / 16 * 8]);
#pragma unroll
      for (int eight = 0; eight < 2 * kWarpStrips; ++eight) {
        multiply_bf16(sums[group][eight], in, weights[eight / 2][eight % 2], weights[eight / 2][eight % 2 + 2]);
      }
    }
  }
}

template <class Tile>
__global__ void __launch_bounds__(threads_of(kWideBlock.weight_rows), 2)
    wide_product(const __grid_constant__ BlockArgs args) {
  take_turn();
  const ExpertBatch batch = batch_of(args, blockIdx.y, kWideBlock.rows);
  const int64_t weight_offset = args.places.offset_of(batch.expert);
  if (batch.count == 0 || weight_offset == ExpertPlaces::kLeftOut) return;
  const BlockOutputs outputs(args, kWideBlock.weight_rows, blockIdx.x);
  const int first_output = WidePipeline<Tile>::first_output(args, outputs, 0);
  const bool has_outputs = first_output < outputs.target->outputs;

  WideSums sums = {};
  WidePipeline<Tile>(args, outputs, batch, weight_offset).run([&](const auto& stage) {
    if (has_outputs) multiply_wide<Tile>(stage, batch.count, sums);
  });

  const int lane = lane_index();
#pragma unroll
  for (int half = 0; half < 2 * kRowGroups; ++half) {
    const int index = batch.first + half * 8 + lane / 4;
    if (index >= batch.first + batch.count) break;
    const int row = output_row(args, index);
    const auto pair_at = [&](int eight) {
      return float2{sums[half / 2][eight][half % 2 * 2], sums[half / 2][eight][half % 2 * 2 + 1]};
    };
#pragma unroll
    for (int eight = 0; eight < 2 * kWarpStrips; ++eight) {
      const int col = first_output + (args.up ? eight % 2 : eight) * 8 + lane % 4 * 2;
      if (args.partial) {
        float* partial = outputs.partial_sums(args, row, blockIdx.z, args.up && eight >= 2);
        if (col < outputs.target->padded_outputs()) *reinterpret_cast<float2*>(partial + col) = pair_at(eight);
      } else if (!args.up || eight < 2) {
        write_pair(args, *outputs.target, row, col, pair_at(eight), pair_at(2 + eight % 2));
      }
    }
  }
}

// A thread for each four outputs.
__global__ void sum_parts(const __grid_constant__ BlockArgs args) {
  take_turn();
  const BlockOutputs outputs(args, kSummedBlock.weight_rows, blockIdx.x);
  const int col = outputs.first + 4 * threadIdx.x;
  if (4 * threadIdx.x >= args.block_outputs(kSummedBlock.weight_rows) || col >= outputs.target->outputs) return;
  const auto sum = [&](bool is_up) {
    float4 total{};
#pragma unroll 8
    for (int part = 0; part < args.parts; ++part) {
      total = total + four_at(outputs.partial_sums(args, blockIdx.y, part, is_up), col / 4);
    }
    return total;
  };
  FourWriter(args, *outputs.target, col).write(blockIdx.y, sum(false), args.up ? sum(true) : float4{});
}

template <class Tile>
using NarrowPipeline = Pipeline<Tile, kNarrowBlock.rows, threads_of(kNarrowBlock.weight_rows), 4>;

template <class Tile>
__global__ void __launch_bounds__(threads_of(kNarrowBlock.weight_rows), 6)
    narrow_product(const __grid_constant__ BlockArgs args) {
  constexpr int kGroups = kNarrowBlock.rows / kGroupRows;
  take_turn();
  const ExpertBatch batch = args.batches[blockIdx.y];
  const int64_t weight_offset = args.places.offset_of(batch.expert);
  if (batch.count == 0 || weight_offset == ExpertPlaces::kLeftOut) return;
  const BlockOutputs outputs(args, kNarrowBlock.weight_rows, blockIdx.x);
  const int lane = lane_index();

  float sums[kGroups][kWarpStrips][4] = {};
  NarrowPipeline<Tile>(args, outputs, batch, weight_offset).run([&](const auto& stage) {
    const Tile tiles[kWarpStrips] = {{stage.tiles[warp_index()][0], lane}, {stage.tiles[warp_index()][1], lane}};
#pragma unroll
    for (int group = 0; group < kGroups; ++group) {
      if (group * kGroupRows >= batch.count) break;
      uint32_t in[2][4];
#pragma unroll
      for (int i = 0; i < divide_up(Tile::kSteps, 2); ++i) {
        load_matrices(in[i], stage.in[group * kGroupRows + lane % 8] + 32 * i + lane / 8 * 8);
      }
#pragma unroll
      for (int strip = 0; strip < kWarpStrips; ++strip) tiles[strip].multiply(sums[group][strip], in);
    }
  });

  // A lane has two rows of two outputs that are eight apart. It trades with its neighbour for two that adjoin.
  const bool is_odd = lane / 4 % 2 == 1;
  const auto pair_of = [&](const float(&four)[4], int eight) {
    const float other = __shfl_xor_sync(kAllLanes, is_odd ? four[2 * eight] : four[2 * eight + 1], 4);
    return is_odd ? float2{other, four[2 * eight + 1]} : float2{four[2 * eight], other};
  };
#pragma unroll
  for (int group = 0; group < kGroups; ++group) {
    if (group * kGroupRows >= batch.count) break;
    const int index = group * kGroupRows + lane % 4 * 2 + (is_odd ? 1 : 0);
    const int row = index < batch.count ? args.sorted_choices[batch.first + index] : -1;
#pragma unroll
    for (int eight = 0; eight < 2; ++eight) {
      const float2 pairs[kWarpStrips] = {pair_of(sums[group][0], eight), pair_of(sums[group][1], eight)};
      const int col = NarrowPipeline<Tile>::first_output(args, outputs, 0) + 8 * eight + lane / 8 * 2;
      if (row >= 0) write_pair(args, *outputs.target, row, col, pairs[0], pairs[1]);
      if (row >= 0 && !args.up) write_pair(args, *outputs.target, row, col + kStripRows, pairs[1], {});
    }
  }
}

template <class Tile>
struct WideProduct {
  static Kernel<BlockArgs> kernel() {
    return {wide_product<Tile>, threads_of(kWideBlock.weight_rows), WidePipeline<Tile>::kSharedBytes};
  }
};

template <class Tile>
struct NarrowProduct {
  static Kernel<BlockArgs> kernel() {
    return {narrow_product<Tile>, threads_of(kNarrowBlock.weight_rows), NarrowPipeline<Tile>::kSharedBytes};
  }
};

}  // namespace

Kernel<BlockArgs> wide_product_kernel(Layout layout) { return kernel_for<WideProduct>(layout); }
Kernel<BlockArgs> narrow_product_kernel(Layout layout) { return kernel_for<NarrowProduct>(layout); }
Kernel<BlockArgs> sum_parts_kernel() { return {sum_parts, kSummedBlock.weight_rows / 4}; }

}  // namespace gemlet::cuda
