#include "backend/cuda/kernels/attention.cuh"
#include "backend/cuda/kernels/key_splits.h"

namespace gemlet::cuda {
namespace {

// A warp for each query of a set. Two more prepare the step's own key and value meanwhile.
constexpr int kHeads = kStepHeadsPerBlock;
constexpr int kWarps = kHeads + 2;
constexpr int kThreads = kWarps * kWarp;

// The rows of a block, and its split of their keys.
struct Work {
  const int16_t* listed;  // The rows; or unless the bunches are listed, those from `first_row` on.
  int first_row;
  int rows;
  StepRow row;  // Whose table and span count. Of a listed bunch, the last.
  KeySplits splits;
  int split;
  int slot;  // Among the partial sums.

  __device__ static Work of_neighbours(const StepAttentionArgs& args) {
    const int first_row = blockIdx.z * args.bunch_rows;
    StepRow row = args.rows[first_row];
    const int rows = min(args.bunch_rows, args.out.rows - first_row);
    const BunchTask task = task_of_block(args, row.position, rows, blockIdx.x);
    row.position += task.first_row;
    return {nullptr,
            first_row + task.first_row,
            task.rows,
            row,
            KeySplits(args.shape, row.position, args.most_splits),
            task.split,
            task.split};
  }

  __device__ static Work of_listed(const StepAttentionArgs& args) {
    const Bunch& bunch = args.bunches[blockIdx.z];
    const StepRow last = args.rows[bunch.rows[bunch.count - 1]];
    const int split = blockIdx.x;
    const int shared_keys = args.shared_splits > 0 ? last.shared_keys : 0;
    if (args.is_of_shared_keys) {
      const KeySplits splits(args.shape, 0, shared_keys - 1, args.shared_splits);
      return {bunch.rows, 0, bunch.count, last, splits, split, args.most_splits + split};
    }
    const int first_key = max(shared_keys, args.shape.first_visible(last.position + 1 - bunch.count));
    return {bunch.rows, 0,    bunch.count, last, KeySplits(args.shape, first_key, last.position, args.most_splits),
            split,      split};
  }
};

// One block's work: some query heads of one or more rows, against one split of the keys of their KV head. This launch
// is all latency, so each phase is spread over the warps and as much as possible happens before earlier launches end.
template <int kDim, bool kQuantised, int kSets, bool kListed>
class SplitAttender {
 public:
  static constexpr int kQueries = kSets * kHeads;
  static constexpr int kKeys = step_run_keys(kDim);
  static constexpr int kScoreParts = kHeads / (kKeys / 16);  // Warps that score 16 keys, each on part of the head.
  static constexpr int kWarpCols = kDim / kHeads;            // Of the values.
  static constexpr bool kLooksAhead = kSets > 1;
  using Run = HeadTile<kKeys, kDim>;
  using Preparer = HeadPreparer<kDim, kQuantised>;

  struct Shared {
    HeadTile<kQueries, kDim> queries;
    Run keys;
    Run values;
    float scores[kScoreParts][kQueries][kKeys + 4];
    alignas(16) __half weights[kQueries][kKeys + 8];
    float decays[kQueries];
    typename Preparer::Scratch scratch[kWarps];
  };

  __device__ SplitAttender(const StepAttentionArgs& args, const Work& work)
      : args_(args),
        shared_(*reinterpret_cast<Shared*>(shared_memory())),
        work_(work),
        row_(work.row),
        splits_(work.splits) {
    const int group = args.shape.group();
    const int blocks_per_group = divide_up(group, kHeads);
    const int skipped_heads = blockIdx.y % blocks_per_group * kHeads;
    kv_head_ = blockIdx.y / blocks_per_group;
    first_head_ = kv_head_ * group + skipped_heads;
    heads_ = min(kHeads, group - skipped_heads);
    row_bits_ = 32 - __clz(heads_ - 1);
    for_each_set([&](int set) {
      const int row = min(row_of_query(set * kHeads + warp_index()), work.rows - 1);
      positions_[set] = kListed ? args.rows[work.listed[row]].position : 0;
      highest_[set] = kNoScore;
    });
  }

  __device__ void run() {
    start_first_run();
#pragma unroll 1
    for (int set = 0; set < kSets; ++set) prepare_head(set);
    await_predecessors();
    if (!args_.keys.x.data) fetch_key_of_span();
    const uint8_t* later_keys = kLooksAhead ? look_ahead(first_place() + splits_.stride()) : nullptr;
    for (int first = first_place();;) {
      const int next = first + splits_.stride();
      const bool is_last = next >= splits_.places();
      const uint8_t* next_keys = kLooksAhead ? later_keys : look_ahead(next);
      if constexpr (kLooksAhead) later_keys = look_ahead(next + splits_.stride());
      first == first_place() ? await_copies<0>()
                             : await_copies<1>();  // A later run's values may still be on their way.
      __syncthreads();
      if (warp_index() < kHeads) score();
      __syncthreads();
      if (!is_last) fetch_run(shared_.keys, next_keys, 0);
      if (warp_index() < kHeads) for_each_set([&](int set) { weigh(set, first); });
      is_last ? await_copies<0>() : await_copies<1>();
      __syncthreads();
      if (warp_index() < kHeads) add_values();
      if (is_last) break;
      __syncthreads();
      fetch_run(shared_.values, next_keys, args_.cache.key_to_value());
      unpack_run(next, INT_MAX);
      if constexpr (kLooksAhead) prefetch_run(later_keys);
      first = next;
    }
    if (warp_index() < kHeads) for_each_set([&](int set) { write(set); });
  }

 private:
  // Queries are numbered by row and then by head, with room for a power of two of those.
  __device__ int row_of_query(int query) const { return query >> row_bits_; }
  __device__ int head_of_query(int query) const { return query & ((1 << row_bits_) - 1); }
  __device__ bool exists(int query) const { return row_of_query(query) < work_.rows && head_of_query(query) < heads_; }

  template <class Visit>
  __device__ static void for_each_set(Visit visit) {
#pragma unroll
    for (int set = 0; set < kSets; ++set) visit(set);
  }

  __device__ int row_at(int index) const { return kListed ? work_.listed[index] : work_.first_row + index; }
  __device__ int first_place() const { return work_.split * kKeys; }

  __device__ uint8_t* cached(int key) const {
    return args_.cache.key(args_.cache.table_of(row_), kv_head_, key, args_.shape);
  }

  // Lane i finds the warp's i-th key of the run from place `first`, or null, so that one read of the table serves all.
  __device__ const uint8_t* look_up(int first) const {
    const int row = warp_index() + lane_index() * kWarps;
    const int key = row < kKeys ? splits_.key_at(first + row) : -1;
    return key >= 0 ? cached(key) : nullptr;
  }

  __device__ const uint8_t* look_ahead(int first) const { return first < splits_.places() ? look_up(first) : nullptr; }

  // A wide block has few neighbours to work while it waits, so it asks L2 for a run before it has room for it.
  __device__ void prefetch_run(const uint8_t* keys) const {
    const int bytes = kv_bytes(args_.shape.head_dim, args_.shape.bits, sizeof(__half));
    const int at = lane_index() % (kWarp / 2) * 128;
    const int64_t offset = at + (lane_index() < kWarp / 2 ? 0 : args_.cache.key_to_value());
#pragma unroll
    for (int i = 0; i < divide_up(kKeys, kWarps); ++i) {
      const uint8_t* key = address_in_lane(keys, i);
      if (key && at < bytes) prefetch(key + offset);
    }
  }

  // Calls visit(row of the run, its key or -1) for the warp's share of the run from place `first`.
  template <class Visit>
  __device__ void for_each_row(int first, Visit visit) const {
#pragma unroll 1
    for (int row = warp_index(); row < kKeys; row += kWarps) visit(row, splits_.key_at(first + row));
  }

  __device__ void fetch_both(int row, const uint8_t* key) const {
    shared_.keys.template fetch<kQuantised>(row, key, args_.shape, true);
    shared_.values.template fetch<kQuantised>(row, key + args_.cache.key_to_value(), args_.shape, true);
  }

  __device__ void unpack_both(int row) const {
    const auto key = shared_.keys.codes(row, args_.shape);
    const auto value = shared_.values.codes(row, args_.shape);
    shared_.keys.unpack(row, key, args_.shape);
    shared_.values.unpack(row, value, args_.shape);
  }

  // Fetches the keys of earlier steps. What gets a weight of zero must be finite: the ends of small heads, and the
  // values of empty places.
  __device__ void start_first_run() const {
    const uint8_t* keys = look_up(first_place());
    if (args_.shape.head_dim < kDim) {
      for (int i = threadIdx.x; i < offsetof(Shared, scores) / sizeof(uint4); i += kThreads) {
        reinterpret_cast<uint4*>(&shared_)[i] = {};
      }
      __syncthreads();
    }
    for_each_row(first_place(), [&](int row, int key) {
      if (key < 0) {
        shared_.values.clear(row);
      } else if (key < row_.span_position) {
        fetch_both(row, address_in_lane(keys, row / kWarps));
      }
    });
    end_copy_group();
    unpack_run(first_place(), row_.span_position);
  }

  // A warp for each key that an earlier launch of this step stored, if it lies in the first run.
  __device__ void fetch_key_of_span() const {
    static_assert(kWarps >= kMaxDecodeRows);
    const int key = row_.position - warp_index();
    const int row = splits_.place_of(key) - first_place();
    if (key < row_.span_position || row < 0 || row >= kKeys || splits_.key_at(first_place() + row) != key) return;
    fetch_both(row, cached(key));
    end_copy_group();
    if constexpr (kQuantised) {
      await_copies<0>();
      __syncwarp();
      unpack_both(row);
    }
  }

  // Empty places of a later run stay as they are, which is finite.
  __device__ void fetch_run(Run& run, const uint8_t* keys, int64_t offset) const {
#pragma unroll kSets
    for (int i = 0; warp_index() + i * kWarps < kKeys; ++i) {
      const uint8_t* key = address_in_lane(keys, i);
      if (key) run.template fetch<kQuantised>(warp_index() + i * kWarps, key + offset, args_.shape, true);
    }
    end_copy_group();
  }

  __device__ void unpack_run(int first, int end_key) const {
    if constexpr (kQuantised) {
      await_copies<0>();
      __syncwarp();
      for_each_row(first, [&](int row, int key) {
        if (key >= 0 && key < end_key) unpack_both(row);
      });
    }
  }

  // The block whose split has the row's own key prepares and stores it, as it cannot wait for another block. Those of
  // other heads store the same bits.
  __device__ void prepare_head(int set) const {
    const int warp = warp_index();
    const int query = set * kHeads + warp;
    const bool is_query = warp < kHeads;
    const bool is_key = warp == kHeads;
    if (is_query ? !exists(query) : set > 0 || !args_.keys.x.data || splits_.split_of(row_.position) != work_.split)
      return;
    const RawHeads& raw = is_query ? args_.queries : is_key ? args_.keys : args_.values;
    const int index = is_query ? row_of_query(query) : 0;
    const int row = row_at(index);
    const StepRow own = kListed ? args_.rows[row] : row_;
    const int position = max(own.position, own.span_position) + (kListed ? 0 : index);
    const Preparer preparer(raw, args_.shape, position, shared_.scratch[warp]);
    const int place = is_query ? query : splits_.place_of(row_.position) - first_place();
    __half* near = is_query ? shared_.queries.values[place] : (is_key ? shared_.keys : shared_.values).values[place];
    uint8_t* home = is_query ? nullptr : cached(row_.position) + (is_key ? 0 : args_.cache.key_to_value());
    const int head = is_query ? first_head_ + head_of_query(query) : kv_head_;
    await_predecessors();
    preparer.prepare(row, head, home, [&](int col, uint2 four) {
      if (is_query || place < kKeys) four_halves(near + shuffled_col(place, col)) = four;
    });
  }

  // Whose the lane's sum `i` is, as multiply_f16 leaves them.
  __device__ static int query_of_sum(int set, int i) { return set * kHeads + lane_index() % 4 * 2 + i % 2; }

  __device__ void score() const {
    constexpr int kCols = kDim / kScoreParts;
    const int lane = lane_index();
    const int first_key = warp_index() / kScoreParts * 16;
    const int part = warp_index() % kScoreParts;
    float sums[kSets][2][4] = {};
#pragma unroll
    for (int step = 0; step < kCols; step += 32) {
      const int col = part * kCols + step;
      uint32_t keys[2][4];
#pragma unroll
      for (int i = 0; i < 2; ++i) {
        load_matrices(keys[i], shared_.keys.at(first_key + lane % 16, col + 16 * i + lane / 16 * 8));
      }
      for_each_set([&](int set) {
        uint32_t queries[4];
        load_matrices(queries, shared_.queries.at(set * kHeads + lane % 8, col + lane / 8 * 8));
#pragma unroll
        for (int i = 0; i < 2; ++i) multiply_f16(sums[set][i], keys[i], queries[2 * i], queries[2 * i + 1]);
      });
    }
    for_each_set([&](int set) {
#pragma unroll
      for (int i = 0; i < 4; ++i) {
        shared_.scores[part][query_of_sum(set, i)][first_key + lane / 4 + i / 2 * 8] =
            sums[set][0][i] + sums[set][1][i];
      }
    });
  }

  // The softmax of the warp's query over the run from `first_place`.
  __device__ void weigh(int set, int first_place) {
    const int query = set * kHeads + warp_index();
    float scores[kKeys / kWarp] = {};
    float highest = highest_[set];
#pragma unroll
    for (int i = 0; i < kKeys / kWarp; ++i) {
      const int key = i * kWarp + lane_index();
#pragma unroll
      for (int part = 0; part < kScoreParts; ++part) scores[i] += shared_.scores[part][query][key];
      const int position = splits_.key_at(first_place + key);
      const bool is_hidden =
          kListed ? position < args_.shape.first_visible(positions_[set]) || position > positions_[set] : position < 0;
      if (is_hidden) scores[i] = -INFINITY;
      highest = fmaxf(highest, scores[i]);
    }
    highest = warp_max(highest);
    float added = 0;
#pragma unroll
    for (int i = 0; i < kKeys / kWarp; ++i) {
      const float weight = __expf(scores[i] - highest);
      shared_.weights[query][i * kWarp + lane_index()] = weight;
      added += weight;
    }
    const float decay = __expf(highest_[set] - highest);
    highest_[set] = highest;
    total_[set] = total_[set] * decay + warp_sum(added);
    if (lane_index() == 0) shared_.decays[query] = decay;
  }

  __device__ void add_values() {
    const int lane = lane_index();
    for_each_set([&](int set) {
#pragma unroll
      for (int i = 0; i < kWarpCols / 4; ++i) sums_[set][i / 4][i % 4] *= shared_.decays[query_of_sum(set, i)];
    });
#pragma unroll
    for (int key = 0; key < kKeys; key += 32) {
      uint32_t weights[kSets][4];
      for_each_set(
          [&](int set) { load_matrices(weights[set], &shared_.weights[set * kHeads + lane % 8][key + lane / 8 * 8]); });
#pragma unroll
      for (int i = 0; i < kWarpCols / 8; ++i) {
        const int half = i / (kWarpCols / 16);
        const int tile = i % (kWarpCols / 16);
        uint32_t values[4];
        load_matrices_transposed(values, shared_.values.at(key + 16 * half + lane / 16 * 8 + lane % 8,
                                                           warp_index() * kWarpCols + 16 * tile + lane / 8 % 2 * 8));
        for_each_set([&](int set) {
          multiply_f16(sums_[set][tile], values, weights[set][2 * half], weights[set][2 * half + 1]);
        });
      }
    }
  }

  __device__ float* sums_of(int query) const {
    return args_.partial_sums(row_at(row_of_query(query)), first_head_ + head_of_query(query), work_.slot);
  }

  __device__ void write(int set) const {
    const int head_dim = args_.shape.head_dim;
    const int lane = lane_index();
#pragma unroll
    for (int which = 0; which < 2; ++which) {
      const int query = query_of_sum(set, which);
      if (!exists(query)) continue;
      float* to = sums_of(query);
#pragma unroll
      for (int i = 0; i < kWarpCols / 8; ++i) {
        const int col = warp_index() * kWarpCols + 8 * i + lane / 4;
        if (col < head_dim) to[col] = sums_[set][i / 2][i % 2 * 2 + which];
      }
    }
    const int own = set * kHeads + warp_index();
    if (lane == 0 && exists(own)) four_at(sums_of(own), head_dim / 4) = {highest_[set], total_[set]};
  }

  const StepAttentionArgs& args_;
  Shared& shared_;
  const Work& work_;
  const StepRow& row_;
  const KeySplits& splits_;
  int kv_head_;
  int first_head_;
  int heads_;
  int row_bits_;

  int positions_[kSets];  // These three are of the warp's queries.
  float highest_[kSets];
  float total_[kSets] = {};
  float sums_[kSets][kWarpCols / 16][4] = {};  // The warp's columns of all queries.
};

template <int kDim, bool kQuantised, int kSets, bool kListed>
__global__ void __launch_bounds__(kThreads, kSets > 2                 ? 1
                                            : kDim > 256 || kSets > 1 ? 2
                                                                      : 3)
    attend_step(const __grid_constant__ StepAttentionArgs args) {
  admit_successor();
  const Work work = kListed ? Work::of_listed(args) : Work::of_neighbours(args);
  if (work.rows > 0) SplitAttender<kDim, kQuantised, kSets, kListed>(args, work).run();
}

// One warp for the key and one for the value.
template <int kDim, bool kQuantised>
__global__ void __launch_bounds__(2 * kWarp) store_keys(const __grid_constant__ StepAttentionArgs args) {
  using Preparer = HeadPreparer<kDim, kQuantised>;
  __shared__ typename Preparer::Scratch scratch[2];
  admit_successor();
  const StepRow row = args.rows[blockIdx.y];
  const bool is_key = warp_index() == 0;
  const Preparer preparer(is_key ? args.keys : args.values, args.shape, row.position, scratch[warp_index()]);
  uint8_t* home = args.cache.key(args.cache.table_of(row), blockIdx.x, row.position, args.shape) +
                  (is_key ? 0 : args.cache.key_to_value());
  await_predecessors();
  preparer.prepare(blockIdx.y, blockIdx.x, home, [](int /*col*/, uint2 /*four*/) {});
}

template <int kSets, bool kListed>
struct AttendStep {
  template <int kDim, bool kQuantised>
  struct Of {
    static Kernel<StepAttentionArgs> kernel() {
      return {attend_step<kDim, kQuantised, kSets, kListed>, kThreads,
              sizeof(typename SplitAttender<kDim, kQuantised, kSets, kListed>::Shared)};
    }
  };
};

template <int kDim, bool kQuantised>
struct StoreKeys {
  static Kernel<StepAttentionArgs> kernel() { return {store_keys<kDim, kQuantised>, 2 * kWarp}; }
};

template <bool kListed>
Kernel<StepAttentionArgs> kernel_for_sets(const HeadShape& shape, int sets) {
  if (sets == 1) return kernel_for_head<AttendStep<1, kListed>::template Of>(shape);
  if (sets == 2) return kernel_for_head<AttendStep<2, kListed>::template Of>(shape);
  return kernel_for_head<AttendStep<4, kListed>::template Of>(shape);
}

}  // namespace

Kernel<StepAttentionArgs> step_attention_kernel(const HeadShape& shape, int sets, bool is_listed) {
  return is_listed ? kernel_for_sets<true>(shape, sets) : kernel_for_sets<false>(shape, sets);
}

Kernel<StepAttentionArgs> store_keys_kernel(const HeadShape& shape) { return kernel_for_head<StoreKeys>(shape); }

}  // namespace gemlet::cuda
