#include <numbers>

#include "backend/cuda/kernels/primitives.cuh"
#include "backend/cuda/kernels/tower_attention.h"
#include "backend/tower_ops.h"

namespace gemlet::cuda {
namespace {

constexpr int kThreads = kPatchQueries / 16 * kWarp;

__global__ void __launch_bounds__(kThreads) pack_heads(const __grid_constant__ PackHeadsArgs args) {
  take_turn();
  const PackedHeads& out = args.out;
  const int row = blockIdx.x;
  for (int at = 2 * threadIdx.x; at < out.heads * out.cols(); at += 2 * kThreads) {
    const int head = at / out.cols();
    const int col = at % out.cols();
    const auto pair_of = [&](const Tensor& from) {
      const float* pair = row_of(from, row) + head * out.head_dim + col;
      return row < out.patches && col < out.head_dim ? pack_f16(pair[0], pair[1]) : 0;
    };
    const uint32_t key = pair_of(args.keys);
    const uint32_t value = pair_of(args.values);
    const int64_t to = (int64_t{head} * out.rows() + row) * out.cols() + col;
    *reinterpret_cast<uint32_t*>(out.keys + to) = key;
    *reinterpret_cast<uint32_t*>(out.values + to) = value;
  }
}

// exp2f spends three more instructions on results too small to matter.
__device__ float power_of_two(float exponent) {
  float power;
  asm("ex2.approx.ftz.f32 %0, %1;" : "=f"(power) : "f"(exponent));
  return power;
}

// Consecutive keys and values of one head, in shared memory.
template <int kWidth>
struct alignas(16) PatchRun {
  static constexpr int kKeys = kWidth <= 128 ? 64 : 32;
  static constexpr int kCols = kWidth + PackedHeads::kBankPadding;

  uint16_t keys[kKeys][kCols];
  uint16_t values[kKeys][kCols];

  __device__ void fetch(const PackedHeads& from, int head, int first_key) {
    const int64_t start = (int64_t{head} * from.rows() + first_key) * kCols;
#pragma unroll
    for (int first = 0; first < kKeys * kCols; first += 8 * kThreads) {
      const int at = first + 8 * threadIdx.x;
      if (at >= kKeys * kCols) break;
      copy_async(keys[0] + at, from.keys + start + at);
      copy_async(values[0] + at, from.values + start + at);
    }
    end_copy_group();
  }
};

// One warp's 16 queries, and their softmax so far, all in registers. A lane has parts of two queries, eight apart,
// which `which` tells apart. Scores are in powers of two.
template <int kWidth>
class PatchQueries {
 public:
  using Run = PatchRun<kWidth>;

  // `head` is one head's columns of all rows.
  __device__ PatchQueries(const Tensor& head, int first_row) : head_(head), row_(first_row + lane_index() / 4) {
    constexpr float kToBase2 = std::numbers::log2e_v<float>;
    for_each_pair([&](int eight, int which, const float* pair) {
      queries_[eight / 2][eight % 2 * 2 + which] = pack_f16(pair[0] * kToBase2, pair[1] * kToBase2);
    });
  }

  // Only the first `real_keys` of the run count.
  __device__ void attend(const Run& run, int real_keys) {
    Scores scores = {};
    score(run, scores);
    if (real_keys < Run::kKeys) {
#pragma unroll
      for (int i = 0; i < Run::kKeys / 2; ++i) {
        if (i / 4 * 8 + lane_index() % 4 * 2 + i % 2 >= real_keys) scores[i / 4][i % 4] = -INFINITY;
      }
    }
    weigh(scores, 0);
    weigh(scores, 1);
    add_values(run, scores);
  }

  __device__ void replace_with_results() const {
    const float inverses[2] = {1 / warp_sum<4>(totals_[0]), 1 / warp_sum<4>(totals_[1])};
    for_each_pair([&](int eight, int which, float* pair) {
      pair[0] = sums_[eight][2 * which] * inverses[which];
      pair[1] = sums_[eight][2 * which + 1] * inverses[which];
    });
  }

 private:
  using Scores = float[Run::kKeys / 8][4];

  // Calls visit(run of eight columns, which, address) for the lane's pairs that lie inside the head.
  template <class Visit>
  __device__ void for_each_pair(Visit visit) const {
#pragma unroll
    for (int i = 0; i < kWidth / 4; ++i) {
      const int row = row_ + i % 2 * 8;
      const int col = i / 2 * 8 + lane_index() % 4 * 2;
      if (row < head_.rows && col < head_.cols) visit(i / 2, i % 2, row_of(head_, row) + col);
    }
  }

  __device__ void score(const Run& run, Scores& scores) const {
#pragma unroll
    for (int col = 0; col < kWidth; col += 16) {
#pragma unroll
      for (int key = 0; key < Run::kKeys; key += 16) {
        uint32_t keys[4];
        load_matrices(keys, &run.keys[key + lane_index() % 16][col + lane_index() / 16 * 8]);
        multiply_f16(scores[key / 8], queries_[col / 16], keys[0], keys[2]);
        multiply_f16(scores[key / 8 + 1], queries_[col / 16], keys[1], keys[3]);
      }
    }
  }

  // Turns a query's scores into weights relative to its highest score yet, and rescales what came before to match.
  __device__ void weigh(Scores& scores, int which) {
    float highest = highest_[which];
#pragma unroll
    for (const auto& four : scores) highest = fmaxf(highest, fmaxf(four[2 * which], four[2 * which + 1]));
    highest = warp_max<4>(highest);
    const float decay = power_of_two(highest_[which] - highest);
    highest_[which] = highest;
    totals_[which] *= decay;
#pragma unroll
    for (int i = 2 * which; i < 2 * which + 2; ++i) {
#pragma unroll
      for (auto& four : sums_) four[i] *= decay;
#pragma unroll
      for (auto& four : scores) totals_[which] += four[i] = power_of_two(four[i] - highest);
    }
  }

  __device__ void add_values(const Run& run, const Scores& weights) {
#pragma unroll
    for (int key = 0; key < Run::kKeys; key += 16) {
      const auto& low = weights[key / 8];
      const auto& high = weights[key / 8 + 1];
      const uint32_t packed[4] = {pack_f16(low[0], low[1]), pack_f16(low[2], low[3]), pack_f16(high[0], high[1]),
                                  pack_f16(high[2], high[3])};
#pragma unroll
      for (int eight = 0; eight < kWidth / 8; eight += 2) {
        uint32_t values[4];
        load_matrices_transposed(values, &run.values[key + lane_index() % 16][(eight + lane_index() / 16) * 8]);
        multiply_f16(sums_[eight], packed, values[0], values[1]);
        multiply_f16(sums_[eight + 1], packed, values[2], values[3]);
      }
    }
  }

  Tensor head_;
  int row_;
  uint32_t queries_[kWidth / 16][4] = {};
  float sums_[kWidth / 8][4] = {};
  float highest_[2] = {-INFINITY, -INFINITY};
  float totals_[2] = {};
};

// One run arrives while the one before it is used.
template <int kWidth>
__global__ void __launch_bounds__(kThreads, kWidth <= 128 ? 4 : 1)
    attend_patches(const __grid_constant__ AttendAllArgs args) {
  constexpr int kKeys = PatchRun<kWidth>::kKeys;
  auto* runs = reinterpret_cast<PatchRun<kWidth>*>(shared_memory());
  take_turn();
  const PackedHeads& seen = args.seen;
  const int head = blockIdx.y;
  runs[0].fetch(seen, head, 0);
  PatchQueries<kWidth> queries(
      {args.queries.data + head * seen.head_dim, args.queries.rows, seen.head_dim, args.queries.stride},
      blockIdx.x * kPatchQueries + warp_index() * 16);
#pragma unroll 1
  for (int first = 0, run = 0; first < seen.patches; first += kKeys, run ^= 1) {
    await_copies<0>();
    __syncthreads();
    if (first + kKeys < seen.patches) runs[run ^ 1].fetch(seen, head, first + kKeys);
    queries.attend(runs[run], seen.patches - first);
  }
  queries.replace_with_results();
}

template <int kWidth>
Kernel<AttendAllArgs> attend_patches_kernel() {
  return {attend_patches<kWidth>, kThreads, 2 * sizeof(PatchRun<kWidth>)};
}

// The window is a dozen rows, so this needs no tensor cores. A lane has every 32nd column of the head.
__global__ void __launch_bounds__(kThreads) attend_window(const __grid_constant__ AttendRecentArgs args) {
  constexpr int kMine = TowerOps::kMaxHeadDim / kWarp;
  take_turn();
  const int heads = args.queries.cols / args.head_dim;
  const int index = thread_in_grid() / kWarp;
  const int row = index / heads;
  if (row >= args.queries.rows) return;
  const auto for_each_col = [&](auto visit) {
#pragma unroll
    for (int i = 0; i < kMine; ++i) {
      if (const int col = i * kWarp + lane_index(); col < args.head_dim) visit(i, index % heads * args.head_dim + col);
    }
  };

  float* query = row_of(args.queries, row);
  float sums[kMine] = {};
  float highest = -INFINITY;
  float total = 0;
  for (int distance = 0; distance < min(row + 1, args.by_distance.rows); ++distance) {
    const float* key = row_of(args.keys, row - distance);
    const float* value = row_of(args.values, row - distance);
    float dot = 0;
    for_each_col(
        [&](int, int col) { dot = fmaf(query[col], key[col] + row_of(args.by_distance, distance)[col], dot); });
    const float score = args.cap * tanhf(warp_sum(dot) / args.cap);
    const float decay = expf(fminf(highest - score, 0));
    highest = fmaxf(highest, score);
    const float weight = expf(score - highest);
    total = fmaf(total, decay, weight);
    for_each_col([&](int i, int col) { sums[i] = fmaf(sums[i], decay, weight * value[col]); });
  }
  for_each_col([&](int i, int col) { query[col] = sums[i] / total; });
}

}  // namespace

Kernel<PackHeadsArgs> pack_heads_kernel() { return {pack_heads, kThreads}; }

Kernel<AttendAllArgs> attend_all_kernel(int width) {
  return width == 64   ? attend_patches_kernel<64>()
         : width == 80 ? attend_patches_kernel<80>()
                       : attend_patches_kernel<256>();
}

Kernel<AttendRecentArgs> attend_recent_kernel() { return {attend_window, kThreads}; }

}  // namespace gemlet::cuda
