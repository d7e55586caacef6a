#include "backend/cuda/kernels/merit.cuh"
#include "backend/cuda/kernels/rank.h"

namespace gemlet::cuda {
namespace {

constexpr int kThreads = 256;
constexpr int kListThreads = 512;
constexpr int kListEntries = 11264;
static_assert(kListEntries >= kMostSegments);
constexpr int kLaneLogits = kSegmentLogits / kWarp;

// A lane's part of a segment. A logit past the end of the row is -infinity.
struct Segment {
  float logits[kLaneLogits];
  unsigned long long merits[kLaneLogits];  // 0 for those that are not allowed.

  __device__ Segment(const Tensor& all, const RankTask& task, int segment) {
#pragma unroll
    for (int i = 0; i < kLaneLogits; ++i) {
      const int id = segment * kSegmentLogits + i * kWarp + lane_index();
      logits[i] = id < all.cols ? row_of(all, task.row)[id] : -INFINITY;
      const bool is_allowed =
          task.allowed_words == 0 || (id / 64 < task.allowed_words && (task.allowed[id / 64] >> id % 64 & 1) != 0);
      merits[i] = id < all.cols && is_allowed ? merit(logits[i], id) : 0;
    }
  }
};

__global__ void __launch_bounds__(kThreads) summarise_segments(const RankArgs args) {
  take_turn();
  const int index = thread_in_grid() / kWarp;
  if (index >= args.segments()) return;
  const RankTask task = args.tasks ? args.tasks[blockIdx.y] : RankTask{.row = static_cast<int>(blockIdx.y)};
  Segment segment(args.logits, task, index);
  SegmentSummary summary{0, -INFINITY, 0};
#pragma unroll
  for (const unsigned long long own : segment.merits) summary.best = max(summary.best, own);
  summary.best = warp_max(summary.best);

  // As on the host, a logit that is not finite spoils the total.
  if (task.wants_total) {
#pragma unroll
    for (int i = 0; i < kLaneLogits; ++i) {
      if (index * kSegmentLogits + i * kWarp + lane_index() >= args.logits.cols) continue;
      float& logit = segment.logits[i];
      logit = !isfinite(logit) ? NAN : task.cap > 0 ? task.cap * tanhf(logit / task.cap) : logit;
      summary.highest = fmaxf(summary.highest, logit);
    }
    summary.highest = warp_max(summary.highest);
#pragma unroll
    for (const float logit : segment.logits) summary.total += expf(logit - summary.highest);
    summary.total = warp_sum(summary.total);
  }
  if (lane_index() == 0) args.summaries[blockIdx.y * args.segments() + index] = summary;
}

// For the whole block to call, with a barrier before the next call.
template <class T>
__device__ T block_max(T value) {
  __shared__ T by_warp[kListThreads / kWarp];
  value = warp_max(value);
  if (lane_index() == 0) by_warp[warp_index()] = value;
  __syncthreads();
  return warp_max(by_warp[lane_index() % (kListThreads / kWarp)]);
}

__device__ float log_total(const SegmentSummary* summaries, int count) {
  __shared__ BlockSum sum;
  float highest = -INFINITY;
  for (int i = threadIdx.x; i < count; i += kListThreads) highest = fmaxf(highest, summaries[i].highest);
  highest = block_max(highest);
  float total = 0;
  for (int i = threadIdx.x; i < count; i += kListThreads)
    total += summaries[i].total * expf(summaries[i].highest - highest);
  sum.add(total);
  __syncthreads();
  return highest + logf(sum.total());
}

// A bar that `wanted` of the merits reach, which are at least so many; or 1, if fewer are above 0. It is found a byte
// at a time.
__device__ unsigned long long find_bar(const unsigned long long* merits, int count, int wanted) {
  constexpr int kDigits = 256;
  constexpr int kLaneDigits = kDigits / kWarp;
  __shared__ int counts[kDigits];
  __shared__ int3 found;  // The digit, how many have it, and how many of those are wanted.
  unsigned long long bar = 0;
  for (int shift = 56; shift >= 0; shift -= 8) {
    if (threadIdx.x < kDigits) counts[threadIdx.x] = 0;
    __syncthreads();
    for (int i = threadIdx.x; i < count; i += kListThreads) {
      if ((merits[i] ^ bar) >> shift < kDigits) atomicAdd(&counts[merits[i] >> shift & (kDigits - 1)], 1);
    }
    __syncthreads();
    if (warp_index() == 0) {
      const int top = kDigits - 1 - lane_index() * kLaneDigits;
      int own = 0;
      for (int i = 0; i < kLaneDigits; ++i) own += counts[top - i];
      int above = own;
      for (int distance = 1; distance < kWarp; distance *= 2) {
        const int other = __shfl_up_sync(kAllLanes, above, distance);
        if (lane_index() >= distance) above += other;
      }
      above -= own;
      for (int digit = top; digit > top - kLaneDigits; above += counts[digit--]) {
        if (above < wanted && wanted <= above + counts[digit]) found = {digit, counts[digit], wanted - above};
      }
    }
    __syncthreads();
    bar |= static_cast<unsigned long long>(found.x) << shift;
    wanted = found.z;
    if (found.y == wanted) break;
  }
  return max(bar, 1ULL);
}

// In shared memory. The list has the merits of the segments, and then those of the logits that may be among the best.
struct Sieve {
  unsigned long long list[kListEntries];
  unsigned long long kept[kMostWanted];
};

// Keeps the `wanted` best of the list's first `count`, in any order. Returns how many they are, and sets the bar.
__device__ int keep_best(Sieve& sieve, int count, int wanted, unsigned long long& bar) {
  __shared__ int kept;
  __syncthreads();
  if (threadIdx.x == 0) kept = 0;
  bar = count > wanted ? find_bar(sieve.list, count, wanted) : 1;
  __syncthreads();
  for (int i = threadIdx.x; i < count; i += kListThreads) {
    if (sieve.list[i] >= bar) sieve.kept[atomicAdd(&kept, 1)] = sieve.list[i];
  }
  __syncthreads();
  return kept;
}

// The best logits are all in the best segments, so only those are read again. Returns RankResult::count.
__device__ int find_best(const RankArgs& args, const RankTask& task, const SegmentSummary* summaries, Candidate* best) {
  __shared__ int listed;
  Sieve& sieve = *reinterpret_cast<Sieve*>(shared_memory());
  for (int i = threadIdx.x; i < args.segments(); i += kListThreads) sieve.list[i] = summaries[i].best;
  if (threadIdx.x == 0) listed = 0;
  unsigned long long bar;
  const int segments = keep_best(sieve, args.segments(), task.wanted, bar);
  for (int i = warp_index(); i < segments; i += kListThreads / kWarp) {
    const Segment segment(args.logits, task, id_of_merit(sieve.kept[i]) / kSegmentLogits);
#pragma unroll
    for (const unsigned long long own : segment.merits) {
      const int place = own >= bar ? atomicAdd(&listed, 1) : kListEntries;
      if (place < kListEntries) sieve.list[place] = own;
    }
  }
  __syncthreads();
  if (listed > kListEntries) return -1;

  const int count = keep_best(sieve, listed, task.wanted, bar);
  for (int i = threadIdx.x; i < count; i += kListThreads) {
    int better = 0;
#pragma unroll 8
    for (int other = 0; other < count; ++other) better += sieve.kept[other] > sieve.kept[i];
    sieve.list[better] = sieve.kept[i];
  }
  __syncthreads();
  for (int i = threadIdx.x; i < count; i += kListThreads) {
    const int id = id_of_merit(sieve.list[i]);
    best[i] = {id, row_of(args.logits, task.row)[id]};
  }
  return count;
}

__global__ void __launch_bounds__(kListThreads) short_list(const __grid_constant__ RankArgs args) {
  take_turn();
  const RankTask task = args.tasks[blockIdx.x];
  const SegmentSummary* summaries = args.summaries + blockIdx.x * args.segments();
  RankResult& result = args.results[blockIdx.x];
  for (int i = threadIdx.x; i < task.named_count; i += kListThreads) {
    result.named[i] = row_of(args.logits, task.row)[task.named[i].id];
  }
  const float total = task.wants_total ? log_total(summaries, args.segments()) : 0;
  const int count = task.wanted > 0 ? find_best(args, task, summaries, result.best) : 0;
  if (threadIdx.x > 0) return;
  result.count = count;
  result.log_total = total;
}

__global__ void __launch_bounds__(kListThreads) choose_tokens(const ChooseArgs args) {
  take_turn();
  unsigned long long best = 0;
  for (int i = threadIdx.x; i < args.segments; i += kListThreads) {
    best = max(best, args.summaries[blockIdx.x * args.segments + i].best);
  }
  best = block_max(best);
  if (threadIdx.x == 0) args.ids[blockIdx.x] = id_of_merit(best);
}

__global__ void __launch_bounds__(kThreads) drop_clusters(const ClusterArgs args) {
  take_turn();
  const int cluster = thread_in_grid() / kWarp;
  if (cluster >= args.scores.cols) return;
  const float* scores = row_of(args.scores, blockIdx.y);
  const unsigned long long own = merit(scores[cluster], cluster);
  int better = 0;
#pragma unroll 8
  for (int other = lane_index(); other < args.scores.cols; other += kWarp) better += merit(scores[other], other) > own;
  if (__reduce_add_sync(kAllLanes, better) < args.chosen) return;
  const int size = args.logits.cols / args.scores.cols;
  for (int i = lane_index(); i < size; i += kWarp)
    row_of(args.logits, blockIdx.y)[args.tokens[cluster * size + i]] = -INFINITY;
}

}  // namespace

Kernel<RankArgs> summarise_segments_kernel() { return {summarise_segments, kThreads}; }

Kernel<RankArgs> short_list_kernel() { return {short_list, kListThreads, sizeof(Sieve)}; }
Kernel<ChooseArgs> choose_tokens_kernel() { return {choose_tokens, kListThreads}; }
Kernel<ClusterArgs> drop_clusters_kernel() { return {drop_clusters, kThreads}; }

}  // namespace gemlet::cuda
