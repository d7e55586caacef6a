// One warpgroup fetches, and one multiplies. That one unpacks the weights in its registers, as their tiles already have
// the order that the tensor cores want; the rows are read from shared memory.
#include "backend/cuda/hopper/warpgroup.cuh"
#include "backend/cuda/hopper/warpgroup_product.h"
#include "backend/cuda/kernels/block_product.cuh"
#include "backend/cuda/kernels/tile.cuh"

namespace gemlet::cuda {
namespace {

// The weights are two halves of four strips, one of each for a warp. They are neighbouring outputs; or in a gated
// product, the gate and the other matrix for the same ones.
constexpr int kHalfRows = kWarpgroupWeightRows / 2;
constexpr int kHalfStrips = kHalfRows / kStripRows;
constexpr int kStageSteps = kStageCols / kStepCols;

// Blocks that run together lie in a band of so many blocks of rows, so that L2 holds both their rows and their weights.
constexpr int kBandBlocks = 8;

// What a block has to do.
struct Task {
  ExpertBatch batch;
  int64_t weight_offset;
  BlockOutputs outputs;
  int first_stage;  // Along the columns.
  int stages;

  __device__ static Task of_block(const BlockArgs& args, int rows) {
    const int band = blockIdx.y / kBandBlocks * kBandBlocks;
    const int height = min(kBandBlocks, gridDim.y - band);
    const int place = (blockIdx.y - band) * gridDim.x + blockIdx.x;
    const ExpertBatch batch = batch_of(args, band + place % height, rows);
    const int all = divide_up(args.cols, kStageCols);
    const int first = all * blockIdx.z / gridDim.z;
    return {batch, args.places.offset_of(batch.expert), BlockOutputs(args, kWarpgroupWeightRows, place / height), first,
            static_cast<int>(all * (blockIdx.z + 1) / gridDim.z) - first};
  }
};

// The stages in shared memory: the rows of them all, and then the weights of them all.
template <class Tile, int kRows>
struct Ring {
  static constexpr int kStripBytes = kStageSteps / Tile::kSteps * Tile::kBytes;

  StageBarriers& barriers;
  int stages;

  __device__ uint8_t* rows(int stage) const { return swizzle_aligned_memory() + stage * kRows * kSwizzledRowBytes; }
  __device__ uint8_t* strip(int stage, int index) const {
    return rows(stages) + (stage * 2 * kHalfStrips + index) * kStripBytes;
  }
};

// Each strip has 16 threads, and each row 8. Bulk copies of such short strips take twice as long.
template <class Tile, int kRows>
__device__ __forceinline__ void fetch(const BlockArgs& args, const Task& task, const Ring<Tile, kRows>& ring) {
  constexpr int kStripBytes = Ring<Tile, kRows>::kStripBytes;
  constexpr int kStripThreads = kWarpgroupThreads / (2 * kHalfStrips);
  constexpr int kRowsAtOnce = kWarpgroupThreads / 8;
  const int thread = threadIdx.x % kWarpgroupThreads;
  const int strip = thread / kStripThreads;
  const int own_byte = thread % kStripThreads * 16;
  const int whole_strip_bytes = divide_up(args.cols, Tile::kSteps * kStepCols) * Tile::kBytes;
  const int output = task.outputs.first + (args.up ? strip % kHalfStrips : strip) * kStripRows;
  const uint8_t* const whole_strip =
      (args.up && strip >= kHalfStrips ? args.up : task.outputs.target->tiles) + task.weight_offset +
      int64_t{min(output, task.outputs.target->outputs - 1) / kStripRows} * whole_strip_bytes;
  const uint8_t* weights = whole_strip + task.first_stage * kStripBytes + own_byte;
  const auto fetch_weights = [&](int stage) {
#pragma unroll
    for (int i = 0; i < kStripBytes; i += kStripThreads * 16) {
      // A strip of short tiles may end within a stage.
      const bool is_real = Tile::kSteps == kStageSteps || weights + i < whole_strip + whole_strip_bytes;
      if (i + own_byte < kStripBytes)
        copy_async(ring.strip(stage, strip) + own_byte + i, is_real ? weights + i : whole_strip, is_real);
    }
    weights += kStripBytes;
  };
  for (int stage = 0; stage < min(task.stages, ring.stages); ++stage) fetch_weights(stage);
  await_predecessors();

  const uint16_t* rows[kRows / kRowsAtOnce];
#pragma unroll
  for (int i = 0; i < kRows / kRowsAtOnce; ++i) {
    const int index = task.batch.first + min(i * kRowsAtOnce + thread / 8, task.batch.count - 1);
    rows[i] = args.in + int64_t{input_row(args, index)} * args.cols;
  }
  Turn turn;
#pragma unroll 1
  for (int index = 0; index < task.stages; ++index, turn.advance(ring.stages)) {
    if (index >= ring.stages) {
      ring.barriers.emptied[turn.stage].await(turn.parity ^ 1);
      fetch_weights(turn.stage);
    }
    const int col = (task.first_stage + index) * kStageCols + thread % 8 * 8;
    const auto real_col = static_cast<unsigned>(min(col, args.cols - 8));
    uint8_t* to = ring.rows(turn.stage) + swizzled_offset(thread / 8, thread % 8);
#pragma unroll
    for (int i = 0; i < kRows / kRowsAtOnce; ++i) {
      if (i * kRowsAtOnce < task.batch.count)
        copy_async(to + i * kRowsAtOnce * kSwizzledRowBytes, rows[i] + real_col, col < args.cols);
    }
    ring.barriers.filled[turn.stage].arrive_after_copies();
  }
  end_copy_group();
  await_copies<0>();
}

// A warp's share of the sums, [half][as start_product leaves them]. Rows past the batch hold anything.
template <int kRows>
using Sums = float[2][kRows / 2];

// Each of a stage's two parts is unpacked while the part before it is multiplied.
template <class Tile, int kRows>
__device__ __forceinline__ void multiply(const Task& task, const Ring<Tile, kRows>& ring, Sums<kRows>& sums) {
  constexpr int kSteps = kStageSteps / 2;
  const int lane = lane_index();
  uint32_t weights[2][2][kSteps][4];  // By part, and then by half.
  Turn turn;
  int last_stage = 0;
  pin(sums);
  __builtin_assume(task.stages > 0);  // Or the compiler would wait for each product.
#pragma unroll 1
  for (int index = 0; index < task.stages; ++index, turn.advance(ring.stages)) {
    ring.barriers.filled[turn.stage].await(turn.parity);
    publish_shared_memory();
    const uint64_t rows = describe_rows(ring.rows(turn.stage));
    Tile tiles[2];
#pragma unroll
    for (int part = 0; part < 2; ++part) {
#pragma unroll
      for (int i = 0; i < 2 * kSteps; ++i) {
        const int half = i % 2;
        const int step = part * kSteps + i / 2;
        if (step % Tile::kSteps == 0) {
          const uint8_t* strip = ring.strip(turn.stage, half * kHalfStrips + warp_index());
          tiles[half] = Tile(strip + step / Tile::kSteps * Tile::kBytes, lane);
        }
#pragma unroll
        for (int pair = 0; pair < 4; ++pair) {
          weights[part][half][i / 2][pair] = tiles[half].rounded(step % Tile::kSteps * 4 + pair);
        }
      }
      pin(weights[part]);
      begin_products();
#pragma unroll
      for (int i = 0; i < 2 * kSteps; ++i) {
        start_product(sums[i % 2], weights[part][i % 2][i / 2], moved(rows, (part * kSteps + i / 2) * kStepCols * 2));
      }
      end_products();
      await_products<1>();
      if (part == 0 && index > 0) ring.barriers.emptied[last_stage].arrive();
    }
    last_stage = turn.stage;
  }
  await_products<0>();
  pin(sums);
}

// The sums go through shared memory, from where whole runs of a row can be written.
__device__ float* laid_out(int row) { return reinterpret_cast<float*>(swizzle_aligned_memory()) + row * kSumsStride; }

template <int kRows>
__device__ __forceinline__ void lay_out(const Sums<kRows>& sums) {
  float* own = laid_out(lane_index() % 4 * 2) + warp_index() * kStripRows + lane_index() / 4;
#pragma unroll
  for (int i = 0; i < kRows; ++i) {
    const int half = i / (kRows / 2);
    const int at = i % (kRows / 2);
    own[(at / 4 * 8 + at % 2) * kSumsStride + half * kHalfRows + at % 4 / 2 * 8] = sums[half][at];
  }
}

// For the whole block, once the sums are laid out.
__device__ __forceinline__ void write(const BlockArgs& args, const Task& task, const int* rows) {
  const int row_bits = args.up ? 4 : 5;  // A row has two to the power of this threads, each with four outputs.
  const int four = threadIdx.x & ((1 << row_bits) - 1);
  const int col = task.outputs.first + 4 * four;
  if (col >= task.outputs.target->outputs) return;
  const auto for_each_row = [&](auto visit) {
#pragma unroll 4
    for (int i = threadIdx.x >> row_bits; i < task.batch.count; i += 2 * kWarpgroupThreads >> row_bits) {
      const float* own = laid_out(i) + 4 * four;
      visit(rows[i], four_at(own, 0), own + kHalfRows);
    }
  };
  if (args.partial) {
    float* first = task.outputs.partial_sums(args, 0, blockIdx.z, false) + col;
    const int stride = args.parts * args.partial_cols();
    const int to_up = args.up ? task.outputs.target->padded_outputs() : 0;
    for_each_row([&](int row, float4 sums, const float* up) {
      four_at(first + row * stride, 0) = sums;
      if (to_up > 0) four_at(first + row * stride + to_up, 0) = four_at(up, 0);
    });
  } else {
    const FourWriter writer(args, *task.outputs.target, col);
    for_each_row(
        [&](int row, float4 sums, const float* up) { writer.write(row, sums, args.up ? four_at(up, 0) : sums); });
  }
}

template <class Tile, int kRows>
__global__ void __launch_bounds__(2 * kWarpgroupThreads, 2) warpgroup_product(const __grid_constant__ BlockArgs args) {
  constexpr int kStagesUnused = 1;
  __shared__ StageBarriers barriers;
  __shared__ PhaseBarrier sums_laid_out;  // A barrier of the block would have to be one instruction for both halves.
  __shared__ int output_rows[kRows];
  admit_successor();
  if (args.batches) await_predecessors();
  const Task task = Task::of_block(args, kRows);
  if (task.batch.count == 0 || task.weight_offset == ExpertPlaces::kLeftOut) return;

  if (threadIdx.x == 0) sums_laid_out.set_up(kWarpgroupThreads);
  barriers.set_up(kWarpgroupThreads, kWarpgroupThreads);
  const Ring<Tile, kRows> ring{barriers, args.stages};
  if (__shfl_sync(kAllLanes, threadIdx.x / kWarpgroupThreads, 0) == 1) {
    give_up_registers<56>();
    fetch(args, task, ring);
    sums_laid_out.await(0);
    write(args, task, output_rows);
  } else {
    take_registers<200>();
    if (threadIdx.x < task.batch.count) output_rows[threadIdx.x] = output_row(args, task.batch.first + threadIdx.x);
    Sums<kRows> sums = {};
    multiply(task, ring, sums);
    await_predecessors();
    synchronize_at(kStagesUnused, kWarpgroupThreads);
    lay_out<kRows>(sums);
    sums_laid_out.arrive();
    sums_laid_out.await(0);
    write(args, task, output_rows);
  }
}

template <int kRows>
struct WarpgroupProduct {
  template <class Tile>
  struct Of {
    static Kernel<BlockArgs> kernel() { return {warpgroup_product<Tile, kRows>, 2 * kWarpgroupThreads}; }
  };
};

}  // namespace

Kernel<BlockArgs> warpgroup_product_kernel(Layout layout, int rows) {
  if (rows == 32) return kernel_for<WarpgroupProduct<32>::Of>(layout);
  return rows == 64 ? kernel_for<WarpgroupProduct<64>::Of>(layout) : kernel_for<WarpgroupProduct<128>::Of>(layout);
}

}  // namespace gemlet::cuda
