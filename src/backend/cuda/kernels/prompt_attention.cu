#include "backend/cuda/kernels/attention.cuh"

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
    float highest[2] = {highest_[0], highest_[1]};
#pragma unroll
    for (int i = 0; i < kKeys / 2; ++i) {
      const int which = i % 4 / 2;
      if constexpr (kSharers > 1) scores_[i] = shared.scores[query(which)][key_of(i)];
      if (key_of(i) < first[which] || key_of(i) > last[which]) scores_[i] = -INFINITY;
      highest[which] = fmaxf(highest[which], scores_[i]);
    }
    float decay[2];
#pragma unroll
    for (int which = 0; which < 2; ++which) {
      highest[which] = warp_max<4>(highest[which]);
      decay[which] = __expf(highest_[which] - highest[which]);
      highest_[which] = highest[which];
      weights_[which] *= decay[which];
    }
    if (__any_sync(kAllLanes, decay[0] != 1 || decay[1] != 1)) {
#pragma unroll
      for (int i = 0; i < kCols / 2; ++i) sums_[i / 4][i % 4] *= decay[i % 4 / 2];
    }
#pragma unroll
    for (int key = 0; key < kKeys; key += 16) {
      uint32_t weights[4];
#pragma unroll
      for (int i = 0; i < 4; ++i) {
        const float a = __expf(scores_[key / 2 + 2 * i] - highest[i % 2]);
        const float b = __expf(scores_[key / 2 + 2 * i + 1] - highest[i % 2]);
        weights_[i % 2] += a + b;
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
  __device__ float total_weight(int which) const { return warp_sum<4>(weights_[which]); }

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
  __device__ void write(int which, float factor, float* head, const HeadShape& shape) const {
#pragma unroll
    for (int run = 0; run < kCols / 8; ++run) {
      const int place = sharer() * kCols + run * 8 + lane_index() % 4 * 2;
      const float2 pair{sums_[run][2 * which] * factor, sums_[run][2 * which + 1] * factor};
      if (place < shape.head_dim) *reinterpret_cast<float2*>(head + shape.value_col(place)) = pair;
    }
  }

 private:
  __device__ static int first_query() { return warp_index() / kSharers * 16; }
  __device__ static int sharer() { return warp_index() % kSharers; }
  __device__ static int key_of(int score) { return score / 4 * 8 + lane_index() % 4 * 2 + score % 2; }

  float scores_[kKeys / 2];
  float sums_[kCols / 8][4] = {};
  float highest_[2] = {kNoScore, kNoScore};
  float weights_[2] = {};
};

template <int kDim, int kKeys, int kWarps, int kQueries = prompt_queries_per_block(kDim, kWarps* kWarp)>
using PromptAttender = Attender<kDim, kQueries, kKeys, 16 * kWarps / kQueries>;

// A block visits only the keys that one of its queries sees.
template <int kDim, bool kQuantised, int kKeys, int kWarps>
__global__ void __launch_bounds__(kWarps* kWarp) attend_prompt(const __grid_constant__ PromptAttentionArgs args) {
  using Attention = PromptAttender<kDim, kKeys, kWarps>;
  constexpr int kQueries = prompt_queries_per_block(kDim, kWarps * kWarp);
  auto& shared = *reinterpret_cast<typename Attention::Shared*>(shared_memory());
  take_turn();
  const HeadShape& shape = args.shape;
  const int kv_head = blockIdx.y;
  const int group = shape.group();
  int index = 0;
  while (blockIdx.x >= args.pieces[index].end_block) ++index;
  const PromptPiece& piece = args.pieces[index];
  const int first_query = (piece.end_block - 1 - blockIdx.x) * kQueries;  // Those with the most keys start first.
  const int last_query = min(first_query + kQueries, piece.rows.count * group) - 1;
  const auto head_of = [&](const Tensor& tensor, int query) {
    return row_of(tensor, piece.rows.first + query / group) + (kv_head * group + query % group) * shape.head_dim;
  };
  const auto position_of = [&](int query) { return piece.first_position + min(query, last_query) / group; };
  const int first_key = shape.first_visible(position_of(first_query));
  const int last_key = piece.last_visible(position_of(last_query));

  // Lane i finds the warp's i-th key of a run, well before it is fetched, as that may take a read of the table.
  const auto lanes_key = [&](int first) { return min(first + lane_index() * kWarps + warp_index(), last_key); };
  const auto look_up = [&](int first) -> const uint8_t* {
    const int fresh = lanes_key(first) - piece.span_position;
    if (fresh < 0) return args.cache.key(piece.table, kv_head, lanes_key(first), shape);
    return head_at(args.in_flight.keys, args.in_flight.capacity, kv_head, piece.span_row + fresh, shape);
  };
  const auto values_of = [&](const uint8_t* keys, int first) {
    const bool is_cached = lanes_key(first) < piece.span_position;
    return keys + (is_cached ? args.cache.key_to_value() : args.in_flight.values - args.in_flight.keys);
  };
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
    const float* head = head_of(args.queries, min(first_query + row, last_query));
    shared.queries.fetch(row, reinterpret_cast<const __half*>(head), shape.head_dim, true);
  }
  const uint8_t* keys = look_up(first_key);
  fetch(shared.keys, keys, first_key);

  Attention attention;
  const int positions[2] = {position_of(first_query + attention.query(0)),
                            position_of(first_query + attention.query(1))};
  for (int key = first_key; key <= last_key; key += kKeys) {
    await(shared.keys);
    fetch(shared.values, values_of(keys, key), key);
    keys = look_up(key + kKeys);
    attention.score(shared);
    await(shared.values);
    if (key + kKeys <= last_key) fetch(shared.keys, keys, key + kKeys);
    attention.add_values(shared, {shape.first_visible(positions[0]) - key, shape.first_visible(positions[1]) - key},
                         {piece.last_visible(positions[0]) - key, piece.last_visible(positions[1]) - key});
  }

#pragma unroll
  for (int which = 0; which < 2; ++which) {
    const int query = first_query + attention.query(which);
    const float total = attention.total_weight(which);
    if constexpr (kQuantised) attention.mix_back(which);
    if (query <= last_query) attention.write(which, 1 / total, head_of(args.out, query), shape);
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
  static Kernel<PromptAttentionArgs> kernel() {
    return {attend_prompt<kDim, kQuantised, kKeys, kWarps>, kWarps * kWarp,
            sizeof(typename PromptAttender<kDim, kKeys, kWarps>::Shared)};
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

Kernel<PromptAttentionArgs> prompt_attention_kernel(const HeadShape& shape, int shared_limit) {
  const auto roomy = kernel_for_head<Roomy>(shape);
  return roomy.shared_bytes <= shared_limit ? roomy : kernel_for_head<Compact>(shape);
}

}  // namespace gemlet::cuda
