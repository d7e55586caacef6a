#include "backend/cuda/kernels/attention.cuh"

namespace gemlet::cuda {
namespace {

// A warp for each query. Two more prepare the step's own key and value meanwhile.
constexpr int kHeads = kStepHeadsPerBlock;
constexpr int kWarps = kHeads + 2;
constexpr int kThreads = kWarps * kWarp;

__device__ float* partial_sums(const StepAttentionArgs& args, int row, int head, int split) {
  return args.partial +
         ((int64_t{row} * args.shape.heads + head) * args.most_splits + split) * (args.shape.head_dim + 4);
}

// One block's work: some query heads of one row, against one split of the keys of their KV head. This launch is all
// latency, so each phase is spread over the warps and as much as possible happens before earlier launches end.
template <int kDim, bool kQuantised>
class SplitAttender {
 public:
  static constexpr int kKeys = step_run_keys(kDim);
  static constexpr int kScoreParts = kHeads / (kKeys / 16);  // Warps that score 16 keys, each on part of the head.
  static constexpr int kWarpCols = kDim / kHeads;            // Of the values.
  using Run = HeadTile<kKeys, kDim>;
  using Preparer = HeadPreparer<kDim, kQuantised>;

  struct Shared {
    HeadTile<kHeads, kDim> queries;
    Run keys;
    Run values;
    float scores[kScoreParts][kHeads][kKeys + 4];
    alignas(16) __half weights[kHeads][kKeys + 8];
    float decays[kHeads];
    typename Preparer::Scratch scratch[kWarps];
  };

  __device__ SplitAttender(const StepAttentionArgs& args, const StepRow& row, const KeySplits& splits)
      : args_(args), shared_(*reinterpret_cast<Shared*>(shared_memory())), row_(row), cache_(args.caches[row.span]) {
    const int group = args.shape.group();
    const int blocks_per_group = divide_up(group, kHeads);
    const int skipped_heads = blockIdx.y % blocks_per_group * kHeads;
    kv_head_ = blockIdx.y / blocks_per_group;
    first_head_ = kv_head_ * group + skipped_heads;
    heads_ = min(kHeads, group - skipped_heads);
    first_key_ = splits.first_key + blockIdx.x * splits.keys_each;
    last_key_ = min(first_key_ + splits.keys_each - 1, row.position);
  }

  __device__ void run() {
    for (int i = threadIdx.x; i < offsetof(Shared, scores) / sizeof(uint4); i += kThreads) {
      reinterpret_cast<uint4*>(&shared_)[i] = {};  // For queries that are absent, and the ends of small heads.
    }
    __syncthreads();
    fetch_run(first_key_, first_key_, row_.span_position - 1);
    unpack_run(first_key_, first_key_, row_.span_position - 1);
    prepare_heads();
    await_predecessors();
    if (!args_.keys.x.data) {
      fetch_run(first_key_, row_.span_position, last_key_);
      unpack_run(first_key_, row_.span_position, last_key_);
    }
    for (int first = first_key_;; first += kKeys) {
      await_copies<0>();
      __syncthreads();
      if (warp_index() < kHeads) score();
      __syncthreads();
      const int next = first + kKeys;
      if (next <= last_key_) fetch(shared_.keys, cache_.keys, next, next, last_key_);
      if (warp_index() < kHeads) weigh(last_key_ - first);
      __syncthreads();
      if (warp_index() < kHeads) add_values();
      if (next > last_key_) break;
      __syncthreads();
      fetch(shared_.values, cache_.values, next, next, last_key_);
      unpack_run(next, next, last_key_);
    }
    if (warp_index() < kHeads) write();
  }

 private:
  __device__ uint8_t* cached(uint8_t* rows, int slot) const {
    return head_at(rows, cache_.capacity, kv_head_, slot, args_.shape);
  }

  // The warp's rows of the run from `first`, among those of the positions from `from` to `to`.
  template <class Visit>
  __device__ void for_each_row(int first, int from, int to, Visit visit) const {
    const int last = min(min(to, last_key_) - first, kKeys - 1);
#pragma unroll 1
    for (int row = max(from - first, 0) + warp_index(); row <= last; row += kWarps) visit(row);
  }

  // Starts to copy such rows. The others stay as they are, which is finite.
  __device__ void fetch(Run& run, uint8_t* rows, int first, int from, int to) const {
    const int first_slot = first % cache_.capacity;
    for_each_row(first, from, to, [&](int row) {
      const int slot = first_slot + row - (first_slot + row < cache_.capacity ? 0 : cache_.capacity);
      run.template fetch<kQuantised>(row, cached(rows, slot), args_.shape, true);
    });
    end_copy_group();
  }

  __device__ void fetch_run(int first, int from, int to) const {
    fetch(shared_.keys, cache_.keys, first, from, to);
    fetch(shared_.values, cache_.values, first, from, to);
  }

  __device__ void unpack_run(int first, int from, int to) const {
    if constexpr (kQuantised) {
      await_copies<0>();
      __syncwarp();
      for_each_row(first, from, to, [&](int row) {
        const auto key = shared_.keys.codes(row, args_.shape);
        const auto value = shared_.values.codes(row, args_.shape);
        shared_.keys.unpack(row, key, args_.shape);
        shared_.values.unpack(row, value, args_.shape);
      });
    }
  }

  // Every block that needs the row's own key prepares and stores it, as it cannot wait for another block. They all
  // store the same bits.
  __device__ void prepare_heads() const {
    const int warp = warp_index();
    const bool is_query = warp < kHeads;
    const bool is_key = warp == kHeads;
    if (is_query ? warp >= heads_ : !args_.keys.x.data || last_key_ < row_.position) return;
    const RawHeads& raw = is_query ? args_.queries : is_key ? args_.keys : args_.values;
    const Preparer preparer(raw, args_.shape, max(row_.position, row_.span_position), shared_.scratch[warp]);
    const int place = is_query ? warp : row_.position - first_key_;
    __half* near = is_query ? shared_.queries.values[place] : (is_key ? shared_.keys : shared_.values).values[place];
    uint8_t* home = is_query ? nullptr : cached(is_key ? cache_.keys : cache_.values, row_.position % cache_.capacity);
    await_predecessors();
    preparer.prepare(blockIdx.z, is_query ? first_head_ + warp : kv_head_, home, [&](int col, uint2 four) {
      if (place < kKeys) four_halves(near + shuffled_col(place, col)) = four;
    });
  }

  __device__ void score() const {
    constexpr int kCols = kDim / kScoreParts;
    const int lane = lane_index();
    const int first_key = warp_index() / kScoreParts * 16;
    const int part = warp_index() % kScoreParts;
    float sums[2][4] = {};
#pragma unroll
    for (int step = 0; step < kCols; step += 32) {
      const int col = part * kCols + step;
      uint32_t queries[4];
      load_matrices(queries, shared_.queries.at(lane % 8, col + lane / 8 * 8));
#pragma unroll
      for (int i = 0; i < 2; ++i) {
        uint32_t keys[4];
        load_matrices(keys, shared_.keys.at(first_key + lane % 16, col + 16 * i + lane / 16 * 8));
        multiply_f16(sums[i], keys, queries[2 * i], queries[2 * i + 1]);
      }
    }
#pragma unroll
    for (int i = 0; i < 4; ++i) {
      shared_.scores[part][lane % 4 * 2 + i % 2][first_key + lane / 4 + i / 2 * 8] = sums[0][i] + sums[1][i];
    }
  }

  // The softmax of the warp's query, which sees the run's keys up to `last`.
  __device__ void weigh(int last) {
    const int head = warp_index();
    float scores[kKeys / kWarp] = {};
    float highest = highest_;
#pragma unroll
    for (int i = 0; i < kKeys / kWarp; ++i) {
      const int key = i * kWarp + lane_index();
#pragma unroll
      for (int part = 0; part < kScoreParts; ++part) scores[i] += shared_.scores[part][head][key];
      if (key > last) scores[i] = -INFINITY;
      highest = fmaxf(highest, scores[i]);
    }
    highest = warp_max(highest);
    float added = 0;
#pragma unroll
    for (int i = 0; i < kKeys / kWarp; ++i) {
      const float weight = __expf(scores[i] - highest);
      shared_.weights[head][i * kWarp + lane_index()] = weight;
      added += weight;
    }
    const float decay = __expf(highest_ - highest);
    highest_ = highest;
    total_ = total_ * decay + warp_sum(added);
    if (lane_index() == 0) shared_.decays[head] = decay;
  }

  __device__ void add_values() {
    const int lane = lane_index();
#pragma unroll
    for (int i = 0; i < kWarpCols / 4; ++i) sums_[i / 4][i % 4] *= shared_.decays[lane % 4 * 2 + i % 2];
#pragma unroll
    for (int key = 0; key < kKeys; key += 32) {
      uint32_t weights[4];
      load_matrices(weights, &shared_.weights[lane % 8][key + lane / 8 * 8]);
#pragma unroll
      for (int i = 0; i < kWarpCols / 8; ++i) {
        const int half = i / (kWarpCols / 16);
        const int tile = i % (kWarpCols / 16);
        uint32_t values[4];
        load_matrices_transposed(values, shared_.values.at(key + 16 * half + lane / 16 * 8 + lane % 8,
                                                           warp_index() * kWarpCols + 16 * tile + lane / 8 % 2 * 8));
        multiply_f16(sums_[tile], values, weights[2 * half], weights[2 * half + 1]);
      }
    }
  }

  __device__ void write() const {
    const int head_dim = args_.shape.head_dim;
    const int lane = lane_index();
#pragma unroll
    for (int which = 0; which < 2; ++which) {
      const int head = lane % 4 * 2 + which;
      if (head >= heads_) continue;
      float* to = partial_sums(args_, blockIdx.z, first_head_ + head, blockIdx.x);
#pragma unroll
      for (int i = 0; i < kWarpCols / 8; ++i) {
        const int col = warp_index() * kWarpCols + 8 * i + lane / 4;
        if (col < head_dim) to[col] = sums_[i / 2][i % 2 * 2 + which];
      }
    }
    if (lane == 0 && warp_index() < heads_) {
      four_at(partial_sums(args_, blockIdx.z, first_head_ + warp_index(), blockIdx.x), head_dim / 4) = {highest_,
                                                                                                        total_};
    }
  }

  const StepAttentionArgs& args_;
  Shared& shared_;
  StepRow row_;
  KvRows cache_;
  int kv_head_;
  int first_head_;
  int heads_;
  int first_key_;
  int last_key_;

  float highest_ = kNoScore;  // These two are of the warp's query.
  float total_ = 0;
  float sums_[kWarpCols / 16][4] = {};  // The warp's columns of all queries.
};

template <int kDim, bool kQuantised>
__global__ void __launch_bounds__(kThreads, 2) attend_step(const __grid_constant__ StepAttentionArgs args) {
  admit_successor();
  const StepRow row = args.rows[blockIdx.z];
  const KeySplits splits(args.shape, row.position, args.most_splits);
  if (blockIdx.x < splits.count) SplitAttender<kDim, kQuantised>(args, row, splits).run();
}

// One warp for the key and one for the value.
template <int kDim, bool kQuantised>
__global__ void __launch_bounds__(2 * kWarp) store_keys(const __grid_constant__ StepAttentionArgs args) {
  using Preparer = HeadPreparer<kDim, kQuantised>;
  __shared__ typename Preparer::Scratch scratch[2];
  admit_successor();
  const StepRow row = args.rows[blockIdx.y];
  const KvRows& cache = args.caches[row.span];
  const bool is_key = warp_index() == 0;
  const Preparer preparer(is_key ? args.keys : args.values, args.shape, row.position, scratch[warp_index()]);
  uint8_t* home = head_at(is_key ? cache.keys : cache.values, cache.capacity, blockIdx.x, row.position % cache.capacity,
                          args.shape);
  await_predecessors();
  preparer.prepare(blockIdx.y, blockIdx.x, home, [](int /*col*/, uint2 /*four*/) {});
}

// Weighted values, relative to the highest score among them.
struct PartialSum {
  float4 values;
  float highest;
  float weight;

  __device__ void merge(const PartialSum& other) {
    const float top = fmaxf(highest, other.highest);
    const float mine = __expf(highest - top);
    const float theirs = __expf(other.highest - top);
    *this = {values * mine + other.values * theirs, top, weight * mine + other.weight * theirs};
  }
};

// A run of lanes takes four columns, and its lanes take the splits in turn. A run is shortened only by lanes that would
// add zeros. Quantised values are then mixed back.
template <bool kQuantised>
__global__ void __launch_bounds__(kMergeThreads) merge_splits(const __grid_constant__ StepAttentionArgs args) {
  const int head_fours = args.shape.head_dim / 4;
  const int row_fours = args.shape.heads * head_fours;
  const int lanes = args.merging_lanes;
  const int block_fours = kMergeThreads / lanes;
  admit_successor();
  const KeySplits splits(args.shape, args.rows[blockIdx.y].position, args.most_splits);
  const int four = min(blockIdx.x * block_fours + threadIdx.x / lanes, row_fours - 1);
  const int written = blockIdx.x * block_fours + threadIdx.x;
  float* out = row_of(args.out, blockIdx.y) + 4 * round_down(written, head_fours) +
               args.shape.value_col(4 * (written % head_fours));
  const float* first_partial = partial_sums(args, blockIdx.y, four / head_fours, 0);
  const int in_head = four % head_fours;
  const int first_split = threadIdx.x & (lanes - 1);
  const int place = threadIdx.x / lanes;
  const int mixed_place = threadIdx.x & (block_fours - 1);
  await_predecessors();

  PartialSum sum{{}, kNoScore, 0};
#pragma unroll 2
  for (int split = first_split; split < splits.count; split += lanes) {
    const float* partial = first_partial + split * (args.shape.head_dim + 4);
    const float4 tail = four_at(partial, head_fours);
    sum.merge({four_at(partial, in_head), tail.x, tail.y});
  }
  float highest = sum.highest;
  for (int distance = 1; distance < lanes; distance *= 2)
    highest = fmaxf(highest, __shfl_xor_sync(kAllLanes, highest, distance));
  const float factor = __expf(sum.highest - highest);
  float sums[5] = {sum.values.x * factor, sum.values.y * factor, sum.values.z * factor, sum.values.w * factor,
                   sum.weight * factor};
  for (int distance = 1; distance < lanes; distance *= 2) {
#pragma unroll
    for (float& one : sums) one += __shfl_xor_sync(kAllLanes, one, distance);
  }

  __shared__ float4 results[kMergeThreads];
  if (first_split == 0) results[place] = float4{sums[0], sums[1], sums[2], sums[3]} * __fdividef(1, sums[4]);
  __syncthreads();
  const float4 result = results[mixed_place];
  float values[4] = {result.x, result.y, result.z, result.w};
  if constexpr (kQuantised) mix_group(values);
  if (threadIdx.x < block_fours && written < row_fours) four_at(out, 0) = {values[0], values[1], values[2], values[3]};
}

template <int kDim, bool kQuantised>
struct AttendStep {
  static Kernel<StepAttentionArgs> kernel() {
    return {attend_step<kDim, kQuantised>, kThreads, sizeof(typename SplitAttender<kDim, kQuantised>::Shared)};
  }
};

template <int kDim, bool kQuantised>
struct StoreKeys {
  static Kernel<StepAttentionArgs> kernel() { return {store_keys<kDim, kQuantised>, 2 * kWarp}; }
};

}  // namespace

Kernel<StepAttentionArgs> step_attention_kernel(const HeadShape& shape) { return kernel_for_head<AttendStep>(shape); }

Kernel<StepAttentionArgs> store_keys_kernel(const HeadShape& shape) { return kernel_for_head<StoreKeys>(shape); }

Kernel<StepAttentionArgs> merge_splits_kernel(const HeadShape& shape) {
  return {shape.is_quantised() ? merge_splits<true> : merge_splits<false>, kMergeThreads};
}

}  // namespace gemlet::cuda
