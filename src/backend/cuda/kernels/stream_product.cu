#include "backend/cuda/kernels/row_part.cuh"
#include "backend/cuda/kernels/stream_product.h"
#include "backend/cuda/kernels/tile.cuh"

namespace gemlet::cuda {
namespace {

constexpr int kThreads = kStreamWarps * kWarp;
static_assert(kThreads == kRowThreads);

// Where the block's strips come from and its units go. This is worked out while earlier launches still run.
struct Places {
  struct Output {
    float* first;
    int stride;
    int cols;  // From `first` to the end of the target.
  };
  const uint8_t* strips[2 * kMostUnitsPerBlock];
  Output units[kMostUnitsPerBlock];
};

// One block's share of the work.
struct Share {
  int first_unit;
  int units;
  int strips;
  int rows;
  int first_in_row;
  int first_out_row;

  __device__ explicit Share(const StreamArgs& args)
      : first_unit(args.units * blockIdx.x / gridDim.x),
        units(args.units * (blockIdx.x + 1) / gridDim.x - first_unit),
        strips(args.up ? 2 * units : units),
        rows(args.experts ? 1 : args.in.rows),
        first_in_row(blockIdx.y / args.choices_per_input),
        first_out_row(blockIdx.y) {}

  __device__ void find_places(const StreamArgs& args, int64_t weight_offset, int strip_bytes, Places& places) const {
    if (threadIdx.x >= units) return;
    int unit = first_unit + threadIdx.x;
    const StreamTarget* target = args.targets;
    for (; unit * kStripRows >= target->out.cols; ++target) unit -= divide_up(target->out.cols, kStripRows);
    const int64_t offset = weight_offset + int64_t{unit} * strip_bytes;
    places.strips[args.up ? 2 * threadIdx.x : threadIdx.x] = target->tiles + offset;
    if (args.up) places.strips[2 * threadIdx.x + 1] = args.up + offset;
    const Tensor& out = target->out;
    places.units[threadIdx.x] = {row_of(out, first_out_row) + unit * kStripRows, out.stride,
                                 out.cols - unit * kStripRows};
  }
};

// The chunks that one warp multiplies, on their way through a ring in shared memory.
template <class Tile>
class ChunkStream {
 public:
  static constexpr int kTiles = chunk_tiles(Tile::kBytes);
  static constexpr int kBytes = kTiles * Tile::kBytes;

  __device__ ChunkStream(const StreamArgs& args, const Share& share, const Places& places, int strip_bytes)
      : args_(args),
        places_(places),
        warp_(__shfl_sync(kAllLanes, warp_index(), 0)),
        strips_(share.strips),
        strip_bytes_(strip_bytes),
        front_(shared_address(shared_memory()) + warp_index() * kRingChunks * kBytes),
        back_(front_ + kBytes),
        strip_(first_strip()),
        offset_(first_offset()) {
    if (offset_ >= strip_bytes_) strip_ = strips_;
#pragma unroll 1
    for (int i = 0; i < kRingChunks; ++i) refill();
  }

  __device__ int team_bits() const { return __ffs(args_.team_size) - 1; }
  __device__ int member() const { return warp_ & (args_.team_size - 1); }
  __device__ int first_strip() const { return warp_ >> team_bits(); }
  __device__ int strip_step() const { return kStreamWarps >> team_bits(); }
  __device__ int first_offset() const { return member() * kBytes; }
  __device__ int offset_step() const { return args_.team_size * kBytes; }

  __device__ const uint8_t* front() const {
    await_copies<kRingChunks - 1>();
    __syncwarp();
    return static_cast<const uint8_t*>(__cvta_shared_to_generic(front_));
  }

  // Puts the next chunk that is not yet on its way in the place of the front one. Past a strip's end, it is zeros.
  __device__ void refill() {
    __syncwarp();
    if (strip_ < strips_) {
      const int mine = 16 * lane_index();
      const uint8_t* source = places_.strips[strip_] + offset_ + mine;
      const int left = strip_bytes_ - offset_ - mine;
#pragma unroll
      for (int at = 0; at < kBytes; at += 16 * kWarp) {
        if (at + 16 * kWarp <= kBytes || at + mine < kBytes) {
          copy_async_with(read_once_policy(), front_ + mine + at, source + at, at < left);
        }
      }
      offset_ += offset_step();
      if (offset_ >= strip_bytes_) {
        strip_ += strip_step();
        offset_ = first_offset();
      }
    }
    end_copy_group();
    static_assert(kRingChunks == 2);
    const uint32_t refilled = front_;
    front_ = back_;
    back_ = refilled;
  }

 private:
  const StreamArgs& args_;
  const Places& places_;
  // The shuffle tells the compiler that all lanes agree, which moves much arithmetic out of their registers.
  int warp_;
  int strips_;
  int strip_bytes_;
  // Shared addresses. They must not come from `warp_`: ptxas 13.0 encodes an illegal instruction for a copy with a
  // cache policy whose target has a part that is the same for all lanes.
  uint32_t front_;
  uint32_t back_;
  int strip_;   // The next chunk to fetch,
  int offset_;  // in bytes into its strip.
};

// The next two functions round one row, times the norm's weights, to bfloat16. They return the thread's part of the
// row's sum of squares, as the rest of the norm applies to the outputs.

__device__ float stage_row(const StreamArgs& args, int row, uint2* staged) {
  constexpr int kAtOnce = 2 * kWidestUpdate;
  using Part = RowPart<kAtOnce>;
  float squares = 0;
#pragma unroll 1
  for (int first = 0; first < args.in.cols; first += kAtOnce) {
    const int cols = args.in.cols - first;
    Part x = Part::load(row_of(args.in, row) + first, cols);
    if (args.is_normed) {
      Part::for_each(cols, [&](int i, int at) {
        squares += sum_of_squares(x.runs[i]);
        x.runs[i] = x.runs[i] * four_or_ones(args.norm.weight, first / 4 + at);
      });
    }
    Part::for_each(cols, [&](int i, int at) { staged[first / 4 + at] = pack_bf16(x.runs[i]); });
  }
  return squares;
}

__device__ float update_and_stage_row(const StreamArgs& args, int row, uint2* staged, BlockSum& branch_squares) {
  using Part = RowPart<kWidestUpdate>;
  const InputUpdate& update = args.update;
  const int cols = args.in.cols;
  Part branch = Part::load(update.branch + row * cols, cols);
  const Part x = Part::load(update.x + row * cols, cols);
  branch.weigh(Part::load(update.norm.weight, cols), cols, branch_squares);
  const Part weights = Part::load(args.norm.weight, cols);
  __syncthreads();

  const float inverse = inverse_rms(branch_squares.total(), cols, update.norm.epsilon);
  float squares = 0;
  Part::for_each(cols, [&](int i, int at) {
    const float4 updated = branch.added_to(x, i, inverse, update.scale);
    squares += sum_of_squares(updated);
    staged[at] = pack_bf16(updated * weights.runs[i]);
    if (blockIdx.x == 0) four_at(row_of(args.in, row), at) = four_at(update.result + row * cols, at) = updated;
  });
  return squares;
}

// Leaves each warp's sums in `partial`, [strips, rows, 16, team_size].
template <class Tile>
__device__ void multiply_strips(const StreamArgs& args, const Share& share, int strip_bytes, ChunkStream<Tile>& stream,
                                const uint8_t* staged, float* partial) {
  constexpr int kTiles = ChunkStream<Tile>::kTiles;
  constexpr int kInputBytes = 2 * Tile::kSteps * kStepCols;  // For one tile.
  const int lane = lane_index();
  const uint8_t* first_input = staged + min(lane % 8, share.rows - 1) * stream_input_bytes(args.in.cols) +
                               stream.member() * kTiles * kInputBytes + lane / 8 * 16 % kInputBytes;
  const int row = lane % 4 * 2;
  const int row_sums = kStripRows * args.team_size;
  partial += row * row_sums + lane / 4 * args.team_size + stream.member();
#pragma unroll 1
  for (int strip = stream.first_strip(); strip < share.strips; strip += stream.strip_step()) {
    float sums[4] = {};
    const uint8_t* input = first_input;
#pragma unroll 1
    for (int offset = stream.first_offset(); offset < strip_bytes; offset += stream.offset_step()) {
      const uint8_t* chunk = stream.front();
      Tile tiles[kTiles];
#pragma unroll
      for (int i = 0; i < kTiles; ++i) tiles[i] = Tile(chunk + i * Tile::kBytes, lane);
      stream.refill();
#pragma unroll
      for (int i = 0; i < kTiles; ++i) {
        uint32_t in[Tile::kSteps > 2 ? 2 : 1][4];
        load_matrices(in[0], input + i * kInputBytes);
        if constexpr (Tile::kSteps > 2) load_matrices(in[1], input + i * kInputBytes + 64);
        tiles[i].multiply(sums, in);
      }
      input += args.team_size * kTiles * kInputBytes;
    }
    float* mine = partial + strip * share.rows * row_sums;
#pragma unroll
    for (int i = 0; i < 4; ++i) {
      if (row + i % 2 < share.rows) mine[i % 2 * row_sums + i / 2 * row_sums / 2] = sums[i];
    }
  }
}

__device__ float team_sum(const float* sums, int team_size) {
  float4 total = four_at(sums, 0);
  if (team_size > 4) total = total + four_at(sums, 1);
  if (team_size > 8) total = total + (four_at(sums, 2) + four_at(sums, 3));
  return (total.x + total.y) + (total.z + total.w);
}

// One thread for each output.
__device__ void write_outputs(const StreamArgs& args, const Share& share, const Places& places, const float* partial,
                              const BlockSum* squares) {
  static_assert(kMostUnitsPerBlock * kStripRows <= kThreads);
  const int unit = threadIdx.x / kStripRows;
  const int within = threadIdx.x % kStripRows;
  if (unit >= share.units || within >= places.units[unit].cols) return;
  const Places::Output out = places.units[unit];
  const int col = (share.first_unit + unit) * kStripRows + within;  // If there is one target.
  const int strip_sums = share.rows * kStripRows * args.team_size;
  const float* sums = partial + (args.up ? 2 * unit : unit) * strip_sums + within * args.team_size;
#pragma unroll 1
  for (int row = 0; row < share.rows; ++row, sums += kStripRows * args.team_size) {
    const float factor = args.factor.data ? row_of(args.factor, share.first_out_row + row)[col] : 1;
    const float inverse = args.is_normed ? inverse_rms(squares[row].total(), args.in.cols, args.norm.epsilon) : 1;
    float value = team_sum(sums, args.team_size) * inverse;
    if (args.up || args.factor.data) {
      value = gelu(value) * (args.up ? team_sum(sums + strip_sums, args.team_size) * inverse : factor);
    }
    out.first[int64_t{row} * out.stride + within] = value;
    if (args.copy) args.copy[row * args.targets[0].out.cols + col] = value;
  }
}

// Two blocks fit one multiprocessor, so that the next launch fills its rings while this one runs.
template <class Tile>
__global__ void __launch_bounds__(kThreads, 2) stream_product(const __grid_constant__ StreamArgs args) {
  __shared__ BlockSum branch_squares[kMaxDecodeRows];
  __shared__ BlockSum squares[kMaxDecodeRows];
  __shared__ Places places;

  // Waiting before it admits its successor, this launch lets that one know the experts from its start.
  if (args.experts && !args.experts_are_known) await_predecessors();
  admit_successor();
  const int64_t weight_offset = args.experts ? args.places.offset_of(args.experts[blockIdx.y]) : 0;
  if (weight_offset == ExpertPlaces::kLeftOut) return await_predecessors();
  prefetch_vector(args.norm.weight, args.in.cols);
  prefetch_vector(args.update.norm.weight, args.in.cols);

  const Share share(args);
  const int strip_bytes = divide_up(args.in.cols, Tile::kSteps * kStepCols) * Tile::kBytes;
  share.find_places(args, weight_offset, strip_bytes, places);
  uint8_t* staged = shared_memory() + stream_ring_bytes(Tile::kBytes);
  const int input_bytes = stream_input_bytes(args.in.cols);
  const auto staged_row = [&](int row) { return reinterpret_cast<uint2*>(staged + row * input_bytes); };
#pragma unroll 1
  for (int row = 0, at = args.in.cols / 4 + threadIdx.x; row < share.rows && at < input_bytes / 8; ++row) {
    staged_row(row)[at] = {};
  }
  __syncthreads();
  ChunkStream<Tile> stream(args, share, places, strip_bytes);

  await_predecessors();

#pragma unroll 1
  for (int row = 0; row < share.rows; ++row) {
    const float mine = args.update.x ? update_and_stage_row(args, row, staged_row(row), branch_squares[row])
                                     : stage_row(args, share.first_in_row + row, staged_row(row));
    if (args.is_normed) squares[row].add(mine);
  }
  __syncthreads();

  auto* partial = reinterpret_cast<float*>(staged_row(share.rows));
  multiply_strips(args, share, strip_bytes, stream, staged, partial);
  __syncthreads();
  write_outputs(args, share, places, partial, squares);
}

template <class Tile>
struct StreamProduct {
  static Kernel<StreamArgs> kernel() { return {stream_product<Tile>, kThreads}; }
};

}  // namespace

Kernel<StreamArgs> stream_product_kernel(Layout layout) { return kernel_for<StreamProduct>(layout); }

}  // namespace gemlet::cuda
