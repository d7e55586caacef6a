#include "backend/cuda/kernels/prompt_block.cuh"

namespace gemlet::cuda {
namespace {

constexpr int kPrepareWarps = 8;

template <int kDim, bool kQuantised>
__global__ void __launch_bounds__(kPrepareWarps* kWarp) prepare(const __grid_constant__ PrepareArgs args) {
  using Preparer = HeadPreparer<kDim, kQuantised>;
  take_turn();
  const HeadShape& shape = args.shape;
  const int heads = args.in.x.cols / shape.head_dim;
  const int index = thread_in_grid() / kWarp;
  const int row = index / heads;
  const int head = index % heads;
  if (row >= args.in.x.rows) return;
  uint8_t* home = args.out ? head_at(args.out, args.capacity, head, args.first_slot + row, shape) : nullptr;
  __half* own_place = reinterpret_cast<__half*>(row_of(args.in.x, row) + head * shape.head_dim);
  auto& scratch = reinterpret_cast<typename Preparer::Scratch*>(shared_memory())[warp_index()];
  Preparer(args.in, shape, args.rows[row].position, scratch).prepare(row, head, home, [&](int col, uint2 four) {
    if (!home) four_halves(own_place + col) = four;
  });
}

template <class Word>
__global__ void commit(const __grid_constant__ CommitArgs args) {
  take_turn();
  const int index = thread_in_grid() / kWarp;
  const int row = index / args.shape.kv_heads;
  const int kv_head = index % args.shape.kv_heads;
  if (row >= args.count) return;
  const StepRow own = args.rows[row];
  if (args.to.is_sliding && own.position < own.first_stored) return;
  uint8_t* key = args.to.key(args.to.table_of(own), kv_head, own.position, args.shape);
  const auto copy = [&](uint8_t* to, uint8_t* rows) {
    const auto* from = reinterpret_cast<const Word*>(head_at(rows, args.from.capacity, kv_head, row, args.shape));
    for (int i = lane_index(); i < args.shape.row_bytes / sizeof(Word); i += kWarp) {
      reinterpret_cast<Word*>(to)[i] = from[i];
    }
  };
  copy(key, args.from.keys);
  if (!args.shape.is_joined()) copy(key + args.to.key_to_value(), args.from.values);
}

// A block's queries and one run of keys. kSharers warps work on the same 16 queries: each scores some of the keys, and
// then sums some columns of the values.
template <int kDim, int kQueries, int kKeys, int kSharers>
class Attender {
 public:
  static constexpr int kCols = kDim / kSharers;

  struct Shared {
    HeadTile<kQueries, kDim> queries;
    HeadTile<kKeys, kDim> keys;
    HeadTile<kKeys, kDim> values;
    alignas(8) float scores[kSharers > 1 ? kQueries : 1][kSharers > 1 ? kKeys + 2 : 2];
  };

  // A lane has two queries: `which` is 0 or 1.
  __device__ static int query(int which) { return first_query() + lane_index() / 4 + 8 * which; }

  __device__ void score(Shared& shared) {
    constexpr int kMine = kKeys / 8 / kSharers;  // Runs of eight keys.
    constexpr int kChains = kMine < 4 ? 2 : 1;   // So that the products need not wait.
    const int lane = lane_index();
    const int first_key = sharer() * kMine * 8;

    float sums[kChains][kMine][4] = {};
#pragma unroll
    for (int col = 0; col < kDim; col += 32) {
      uint32_t queries[2][4];
      load_matrices(queries[0], shared.queries.at(first_query() + lane % 16, col + lane / 16 * 8));
      load_matrices(queries[1], shared.queries.at(first_query() + lane % 16, col + 16 + lane / 16 * 8));
#pragma unroll
      for (int run = 0; run < kMine; ++run) {
        uint32_t keys[4];
        load_matrices(keys, shared.keys.at(first_key + run * 8 + lane % 8, col + lane / 8 * 8));
        multiply_f16(sums[0][run], queries[0], keys[0], keys[1]);
        multiply_f16(sums[kChains - 1][run], queries[1], keys[2], keys[3]);
      }
    }
#pragma unroll
    for (int i = 0; i < 4 * kMine; ++i) {
      const float score = kChains > 1 ? sums[0][i / 4][i % 4] + sums[kChains - 1][i / 4][i % 4] : sums[0][i / 4][i % 4];
      if constexpr (kSharers > 1) {
        shared.scores[query(i % 4 / 2)][first_key + key_of(i)] = score;
      } else {
        scores_[i] = score;
      }
    }
  }

  // After a barrier. Query `which` sees the keys of this run from first[which] to last[which].
  __device__ void add_values(Shared& shared, const int (&first)[2], const int (&last)[2]) {
    const int lane = lane_index();
#pragma unroll
    for (int i = 0; i < kKeys / 2; ++i) {
      const int which = i % 4 / 2;
      if constexpr (kSharers > 1) scores_[i] = shared.scores[query(which)][key_of(i)];
      if (key_of(i) < first[which] || key_of(i) > last[which]) scores_[i] = -INFINITY;
    }
    softmax_.cover(scores_, sums_);
#pragma unroll
    for (int key = 0; key < kKeys; key += 16) {
      uint32_t weights[4];
#pragma unroll
      for (int i = 0; i < 4; ++i) {
        const float a = __expf(scores_[key / 2 + 2 * i] - softmax_.highest[i % 2]);
        const float b = __expf(scores_[key / 2 + 2 * i + 1] - softmax_.highest[i % 2]);
        softmax_.totals[i % 2] += a + b;
        weights[i] = pack_f16(a, b);
      }
#pragma unroll
      for (int col = 0; col < kCols; col += 16) {
        uint32_t values[4];
        load_matrices_transposed(values, shared.values.at(key + lane % 16, sharer() * kCols + col + lane / 16 * 8));
        multiply_f16(sums_[col / 8], weights, values[0], values[1]);
        multiply_f16(sums_[col / 8 + 1], weights, values[2], values[3]);
      }
    }
  }

  // For the whole warp to call.
  __device__ float total_weight(int which) const { return softmax_.total(which); }

  // For the whole warp to call, if the values were quantised.
  __device__ void mix_back(int which) {
#pragma unroll
    for (int first = 0; first < kCols / 8; first += kKvGroup / 8) {
      float values[kKvGroup / 4];
#pragma unroll
      for (int i = 0; i < kKvGroup / 4; ++i) values[i] = sums_[first + i / 2][2 * which + i % 2];
      mix_group(values);
#pragma unroll
      for (int i = 0; i < kKvGroup / 4; ++i) sums_[first + i / 2][2 * which + i % 2] = values[i];
    }
  }

  // Writes the lane's part of a query's sums, times `factor`.
  __device__ void write(int which, float factor, const PromptBlock& block, const HeadShape& shape) const {
    const int row = block.row_of(query(which));
    const int head_col = block.col_of(query(which));
#pragma unroll
    for (int run = 0; run < kCols / 8; ++run) {
      const int place = sharer() * kCols + run * 8 + lane_index() % 4 * 2;
      const float2 pair{sums_[run][2 * which] * factor, sums_[run][2 * which + 1] * factor};
      if (place < shape.head_dim) block.write(row, head_col + shape.value_col(place), pair);
    }
  }

 private:
  __device__ static int first_query() { return warp_index() / kSharers * 16; }
  __device__ static int sharer() { return warp_index() % kSharers; }
  __device__ static int key_of(int score) { return score / 4 * 8 + lane_index() % 4 * 2 + score % 2; }

  float scores_[kKeys / 2];
  float sums_[kCols / 8][4] = {};
  RunningSoftmax softmax_;
};

constexpr int queries_of(int head_dim, int warps) { return warps * (head_dim > 256 ? 8 : 16); }

template <int kDim, int kKeys, int kWarps, int kQueries = queries_of(kDim, kWarps)>
using PromptAttender = Attender<kDim, kQueries, kKeys, 16 * kWarps / kQueries>;

template <int kDim, bool kQuantised, int kKeys, int kWarps>
__global__ void __launch_bounds__(kWarps* kWarp) attend_prompt(const __grid_constant__ PromptAttentionArgs args) {
  using Attention = PromptAttender<kDim, kKeys, kWarps>;
  constexpr int kQueries = queries_of(kDim, kWarps);
  auto& shared = *reinterpret_cast<typename Attention::Shared*>(shared_memory());
  take_turn();
  const HeadShape& shape = args.shape;
  const PromptBlock block(args, kQueries);
  const int last_key = block.last_key;

  // Lane i finds the warp's i-th key of a run, well before it is fetched.
  const int lanes_key = lane_index() * kWarps + warp_index();
  const auto fetch = [&](HeadTile<kKeys, kDim>& tile, const uint8_t* heads, int first) {
#pragma unroll
    for (int i = 0; i < kKeys / kWarps; ++i) {
      const int row = i * kWarps + warp_index();
      tile.template fetch<kQuantised>(row, address_in_lane(heads, i), shape, first + row <= last_key);
    }
    end_copy_group();
  };
  const auto await = [&](HeadTile<kKeys, kDim>& tile) {
    await_copies<0>();
    if constexpr (kQuantised) {
      __syncwarp();
      typename HeadTile<kKeys, kDim>::Codes codes[kKeys / kWarps];
#pragma unroll
      for (int i = 0; i < kKeys / kWarps; ++i) codes[i] = tile.codes(i * kWarps + warp_index(), shape);
#pragma unroll
      for (int i = 0; i < kKeys / kWarps; ++i) tile.unpack(i * kWarps + warp_index(), codes[i], shape);
    }
    __syncthreads();
  };

  for (int row = warp_index(); row < kQueries; row += kWarps) {
    const float* head = block.head_of(args.queries, row);
    shared.queries.fetch(row, reinterpret_cast<const __half*>(head), shape.head_dim, true);
  }
  const uint8_t* keys = block.key_at(block.first_key + lanes_key);
  fetch(shared.keys, keys, block.first_key);

  Attention attention;
  const int first_seen[2] = {block.first_seen(attention.query(0)), block.first_seen(attention.query(1))};
  const int last_seen[2] = {block.last_seen(attention.query(0)), block.last_seen(attention.query(1))};
  for (int key = block.first_key; key <= last_key; key += kKeys) {
    await(shared.keys);
    fetch(shared.values, keys + block.key_to_value(key + lanes_key), key);
    keys = block.key_at(key + kKeys + lanes_key);
    attention.score(shared);
    await(shared.values);
    if (key + kKeys <= last_key) fetch(shared.keys, keys, key + kKeys);
    attention.add_values(shared, {first_seen[0] - key, first_seen[1] - key}, {last_seen[0] - key, last_seen[1] - key});
  }

#pragma unroll
  for (int which = 0; which < 2; ++which) {
    const float total = attention.total_weight(which);
    if constexpr (kQuantised) attention.mix_back(which);
    if (block.has(attention.query(which))) attention.write(which, 1 / total, block, shape);
  }
}

template <int kDim, bool kQuantised>
struct Prepare {
  static Kernel<PrepareArgs> kernel() {
    constexpr int kScratchBytes = kPrepareWarps * sizeof(typename HeadPreparer<kDim, kQuantised>::Scratch);
    return {prepare<kDim, kQuantised>, kPrepareWarps * kWarp, kScratchBytes};
  }
};

template <int kDim, bool kQuantised, int kKeys, int kWarps>
struct Attend {
  static PromptAttentionKernel kernel() {
    return {{attend_prompt<kDim, kQuantised, kKeys, kWarps>, kWarps * kWarp,
             sizeof(typename PromptAttender<kDim, kKeys, kWarps>::Shared)},
            queries_of(kDim, kWarps)};
  }
};

// Up to 137 KiB of shared memory, and up to 97.
template <int kDim, bool kQuantised>
using Roomy = Attend<kDim, kQuantised, kDim <= 256 ? 64 : 32, 8>;
template <int kDim, bool kQuantised>
using Compact = Attend<kDim, kQuantised, 8192 / kDim, kDim <= 256 ? 8 : 4>;

}  // namespace

Kernel<PrepareArgs> prepare_kernel(const HeadShape& shape) { return kernel_for_head<Prepare>(shape); }

// Quantised rows are aligned to words only.
Kernel<CommitArgs> commit_kernel(const HeadShape& shape) {
  return {shape.is_quantised() ? commit<uint32_t> : commit<uint4>, kPrepareWarps * kWarp};
}

PromptAttentionKernel prompt_attention_kernel(const HeadShape& shape, int shared_limit) {
  const auto roomy = kernel_for_head<Roomy>(shape);
  return roomy.kernel.shared_bytes <= shared_limit ? roomy : kernel_for_head<Compact>(shape);
}

}  // namespace gemlet::cuda
