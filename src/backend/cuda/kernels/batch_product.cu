#include "backend/cuda/kernels/batch_product.h"
#include "backend/cuda/kernels/row_part.cuh"
#include "backend/cuda/kernels/tile.cuh"

namespace gemlet::cuda {
namespace {

__global__ void __launch_bounds__(kRowThreads) stage_rows(const __grid_constant__ StageArgs args) {
  using Part = RowPart<kWidestUpdate>;
  __shared__ BlockSum branch_squares;
  __shared__ BlockSum squares;
  const RowUpdate& update = args.update;
  const int row = blockIdx.x;
  prefetch_vector(args.norm.weight, args.in.cols);
  prefetch_vector(update.norm.weight, args.in.cols);
  take_turn();

  float mine = 0;
#pragma unroll 1
  for (int first = blockIdx.y * kWidestUpdate; first < args.in.cols; first += gridDim.y * kWidestUpdate) {
    const int cols = args.in.cols - first;
    Part x = Part::load(row_of(args.in, row) + first, cols);
    const Part weights = Part::load(args.norm.weight ? args.norm.weight + first : nullptr, cols);
    if (update.branch.data) {
      Part branch = Part::load(row_of(update.branch, row), cols);
      branch.weigh(Part::load(update.norm.weight, cols), cols, branch_squares);
      __syncthreads();
      const float inverse = inverse_rms(branch_squares.total(), cols, update.norm.epsilon);
      Part::for_each(cols, [&](int i, int at) {
        four_at(row_of(args.in, row), at) = x.runs[i] = branch.added_to(x, i, inverse, update.scale);
      });
    }
    Part::for_each(cols, [&](int i, int at) {
      mine += sum_of_squares(x.runs[i]);
      stage_four(args.out, row, first + 4 * at, x.runs[i] * weights.runs[i]);
    });
  }
  if (const int col = args.in.cols + 4 * threadIdx.x; blockIdx.y == 0 && col < args.out.padded_cols()) {
    stage_four(args.out, row, col, {});
  }

  if (!args.inverse_rms) return;
  squares.add(mine);
  __syncthreads();
  if (threadIdx.x == 0) args.inverse_rms[row] = inverse_rms(squares.total(), args.in.cols, args.norm.epsilon);
}

constexpr int kLineBytes = 128;

// Every pass reads the rows again, so they are the last to leave L1.
__device__ uint4 load_lasting(const void* address) {
  uint4 words;
  asm volatile("ld.global.L1::evict_last.v4.b32 {%0, %1, %2, %3}, [%4];"
               : "=r"(words.x), "=r"(words.y), "=r"(words.z), "=r"(words.w)
               : "l"(address));
  return words;
}

// A unit of one of the targets.
struct TargetUnit {
  const StreamTarget* target;
  int index;

  __device__ TargetUnit(const BatchArgs& args, int unit) : target(args.targets), index(unit) {
    for (; index * kStripRows >= target->out.cols; ++target) index -= divide_up(target->out.cols, kStripRows);
  }
};

// One block's work. In each pass every team multiplies one bundle, and then the warps share the adding up.
template <class Tile, int kGroups>
class BundleMultiplier {
 public:
  // A warp's sums, each as multiply_bf16 leaves them.
  using WarpSums = float4[kGroups][kBundleStrips][kWarp];

  __device__ explicit BundleMultiplier(const BatchArgs& args)
      : args_(args),
        warp_(__shfl_sync(kAllLanes, warp_index(), 0)),
        tile_count_(divide_up(args.in.cols, kTileCols)),
        end_unit_(args.units * (blockIdx.x + 1) / gridDim.x) {}

  __device__ void run() {
    const int pass_units = teams() * args_.bundle_units;
    const int team_offset = (warp_ >> team_bits()) * args_.bundle_units;
    int first_unit = args_.units * blockIdx.x / gridDim.x;
    Bundle bundle = bundle_from(first_unit + team_offset);
    prefetch_first_chunk(bundle);
    point_at(bundle);
    await_predecessors();
    if (kLoadsAhead && bundle.strip_count > 0) load(coming_, bundle.strip_count, first_tile());
    __shared__ float inverse_rms[kGroups * kGroupRows];
    if (const int row = first_row(0) + threadIdx.x; threadIdx.x < kGroups * kGroupRows) {
      inverse_rms[threadIdx.x] = args_.inverse_rms && row < args_.in.rows ? args_.inverse_rms[row] : 1;
    }

#pragma unroll 1
    for (; first_unit < end_unit_; first_unit += pass_units) {
      const Bundle next = bundle_from(first_unit + pass_units + team_offset);
      float sums[kGroups][kBundleStrips][4] = {};
      if (bundle.strip_count > 0) multiply(bundle.strip_count, next, sums);
      bundle = next;
      __syncthreads();
#pragma unroll
      for (int i = 0; i < kGroups * kBundleStrips; ++i) {
        sums_of(warp_)[i / kBundleStrips][i % kBundleStrips][lane_index()] =
            same_bits<float4>(sums[i / kBundleStrips][i % kBundleStrips]);
      }
      __syncthreads();
      const int tasks = kGroups * min(pass_units, end_unit_ - first_unit);
#pragma unroll 1
      for (int task = kStreamWarps - 1 - warp_; task < tasks; task += kStreamWarps) {  // The last have fewest chunks.
        write_unit(first_unit, task / kGroups, task % kGroups, inverse_rms);
      }
    }
  }

 private:
  static constexpr int kChunkTiles = chunk_tiles(Tile::kBytes);
  static constexpr int kTileCols = Tile::kSteps * kStepCols;
  static constexpr int kStripLanes = kWarp / kBundleStrips;

  // Where the registers hold two sets of operands, one is on its way while the other is multiplied.
  static constexpr bool kLoadsAhead = kGroups == 1 && Tile::kBytes <= 576;

  struct Bundle {
    int strip_count = 0;
    const uint8_t* strip = nullptr;  // Each has a run of kStripLanes lanes.
  };

  // A lane's part of one tile of each strip, and of the same columns of the rows. Given a Tile, the compiler would take
  // its scales apart as soon as it is assigned, and so wait for them.
  struct Operands {
    Words<sizeof(Tile) / sizeof(uint32_t)> tiles[kBundleStrips];
    uint32_t in[kGroups][2][4];
  };

  __device__ static WarpSums& sums_of(int warp) { return reinterpret_cast<WarpSums*>(shared_memory())[warp]; }
  __device__ static int first_row(int group) { return (blockIdx.y * kGroups + group) * kGroupRows; }
  __device__ int team_bits() const { return __ffs(args_.team_size) - 1; }
  __device__ int teams() const { return kStreamWarps >> team_bits(); }
  __device__ int first_tile() const { return (warp_ & (args_.team_size - 1)) * kChunkTiles; }
  __device__ int unit_strips() const { return args_.up ? 2 : 1; }

  // Empty if the warp has no part in it.
  __device__ Bundle bundle_from(int first_unit) const {
    const int count = first_tile() < tile_count_ ? min(args_.bundle_units, end_unit_ - first_unit) * unit_strips() : 0;
    if (count <= 0) return {};
    const int strip = min(lane_index() / kStripLanes, count - 1);
    const TargetUnit unit(args_, first_unit + (args_.up ? strip / 2 : strip));
    const uint8_t* matrix = args_.up && strip % 2 ? args_.up : unit.target->tiles;
    return {count, matrix + int64_t{unit.index} * tile_count_ * Tile::kBytes};
  }

  __device__ void prefetch_first_chunk(Bundle bundle) const {
    if (lane_index() / kStripLanes >= bundle.strip_count) return;
    const int end = min(first_tile() + kChunkTiles, tile_count_) * Tile::kBytes;
#pragma unroll 1
    for (int at = first_tile() * Tile::kBytes + lane_index() % kStripLanes * kLineBytes; at < end;
         at += kStripLanes * kLineBytes) {
      prefetch(bundle.strip + at);
    }
  }

  __device__ void point_at(Bundle bundle) {
#pragma unroll
    for (int i = 0; i < kBundleStrips; ++i) {
      strips_[i] = __shfl_sync(kAllLanes, reinterpret_cast<uint64_t>(bundle.strip), i * kStripLanes);
    }
  }

  // Lanes past the last row repeat it.
  __device__ void load(Operands& operands, int strip_count, int tile) const {
    constexpr int kRunValues = StagedRows::kRunCols * kGroupRows;
#pragma unroll
    for (int group = 0; group < kGroups; ++group) {
      const int row = min(first_row(group) + lane_index() / 4, args_.in.rows - 1);
      const uint16_t* values = args_.in.values + args_.in.index(row, lane_index() % 4 * 2);
#pragma unroll
      for (int i = 0; i < divide_up(Tile::kSteps, 2); ++i) {
        uint4 run = load_lasting(values + (static_cast<unsigned>(tile) * Tile::kSteps / 2 + i) * kRunValues);
        if (Tile::kSteps == 1 && tile % 2 == 1) run = {run.z, run.w};
        memcpy(operands.in[group][i], &run, sizeof run);
      }
    }
#pragma unroll
    for (int i = 0; i < kBundleStrips; ++i) {
      const uint8_t* address = reinterpret_cast<const uint8_t*>(strips_[i]) + tile * Tile::kBytes;
      if (kLoadsAhead && i >= strip_count) continue;  // Otherwise the last strip is read again, from L1.
      const Tile loaded(address, lane_index(), LoadOnce{});
      memcpy(&operands.tiles[i], &loaded, sizeof loaded);
    }
  }

  __device__ void multiply(int strip_count, Bundle next, float (&sums)[kGroups][kBundleStrips][4]) {
    int chunk = first_tile();
#pragma unroll 1
    for (int tile = chunk; tile < tile_count_;) {
      if constexpr (!kLoadsAhead) load(coming_, strip_count, tile);
      const Operands now = coming_;
      if (++tile == chunk + kChunkTiles) tile = chunk += args_.team_size * kChunkTiles;
      if constexpr (kLoadsAhead) {
        const bool is_last = tile >= tile_count_;
        if (is_last) point_at(next);
        load(coming_, is_last ? next.strip_count : strip_count, is_last ? first_tile() : tile);
      }
      __syncwarp();  // All the loads are under way before any is waited for.
#pragma unroll
      for (int i = 0; i < kBundleStrips; ++i) {
        if (i >= strip_count) break;
        const auto weights = same_bits<Tile>(now.tiles[i]);
#pragma unroll
        for (int group = 0; group < kGroups; ++group) weights.multiply(sums[group][i], now.in[group]);
      }
    }
    if constexpr (!kLoadsAhead) point_at(next);
  }

  // In the order of stream_product's.
  __device__ float4 add_members(int team, int group, int strip) const {
    const auto of = [&](int member) { return sums_of((team << team_bits()) + member)[group][strip][lane_index()]; };
    float4 totals[4];
#pragma unroll
    for (int i = 0; i < 4; ++i) {
      totals[i] = of(i);
      if (args_.team_size > 4) totals[i] = totals[i] + of(i + 4);
      if (args_.team_size > 8) totals[i] = totals[i] + (of(i + 8) + of(i + 12));
    }
    return (totals[0] + totals[1]) + (totals[2] + totals[3]);
  }

  __device__ void write_unit(int first_unit, int within, int group, const float* inverse_rms) const {
    const int team = within / args_.bundle_units;
    const int strip = within % args_.bundle_units * unit_strips();
    const auto products = same_bits<Words<4>>(add_members(team, group, strip));
    const auto ups = same_bits<Words<4>>(args_.up ? add_members(team, group, strip + 1) : float4{});
    const TargetUnit unit(args_, first_unit + within);
    const Tensor& out = unit.target->out;
    const auto row_at = [&](int i) { return first_row(group) + lane_index() % 4 * 2 + i % 2; };
    const auto col_at = [&](int i) { return unit.index * kStripRows + lane_index() / 4 + i / 2 * 8; };
    const auto exists = [&](int i) { return row_at(i) < out.rows && col_at(i) < out.cols; };

    float values[4];
#pragma unroll
    for (int i = 0; i < 4; ++i) {
      const float inverse = inverse_rms[row_at(i) - first_row(0)];
      const float factor = exists(i) && args_.factor.data ? row_of(args_.factor, row_at(i))[col_at(i)] : 1;
      values[i] = __uint_as_float(products.at[i]) * inverse;
      if (args_.up || args_.factor.data) {
        values[i] = gelu(values[i]) * (args_.up ? __uint_as_float(ups.at[i]) * inverse : factor);
      }
    }
#pragma unroll
    for (int i = 0; i < 4; ++i) {
      if (!exists(i)) continue;
      row_of(out, row_at(i))[col_at(i)] = values[i];
      if (!args_.staged.values) continue;
      args_.staged.values[args_.staged.index(row_at(i), col_at(i))] = same_bits<uint16_t>(__float2bfloat16(values[i]));
    }
  }

  const BatchArgs& args_;
  int warp_;        // The shuffle tells the compiler that all lanes agree.
  int tile_count_;  // Of a strip.
  int end_unit_;
  uint64_t strips_[kBundleStrips];  // Addresses, for the next load.
  Operands coming_;
};

template <class Tile, int kGroups>
__global__ void __launch_bounds__(kStreamWarps* kWarp, 1) batch_product(const __grid_constant__ BatchArgs args) {
  admit_successor();
  BundleMultiplier<Tile, kGroups>(args).run();
}

template <int kGroups>
struct BatchProduct {
  template <class Tile>
  struct Of {
    static Kernel<BatchArgs> kernel() {
      return {batch_product<Tile, kGroups>, kStreamWarps * kWarp,
              kStreamWarps * sizeof(typename BundleMultiplier<Tile, kGroups>::WarpSums)};
    }
  };
};

}  // namespace

Kernel<StageArgs> stage_kernel() { return {stage_rows, kRowThreads}; }

Kernel<BatchArgs> batch_product_kernel(Layout layout, int groups) {
  return groups == 1 ? kernel_for<BatchProduct<1>::Of>(layout) : kernel_for<BatchProduct<2>::Of>(layout);
}

}  // namespace gemlet::cuda
