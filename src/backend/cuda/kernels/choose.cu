#include "backend/cuda/kernels/choose.h"
#include "backend/cuda/kernels/primitives.cuh"

namespace gemlet::cuda {
namespace {

constexpr int kThreads = 256;

// A positive integer that is larger for a better score. A NaN beats any number.
__device__ uint32_t merit(float score) {
  if (isnan(score)) return ~0U;
  const uint32_t bits = __float_as_uint(score == 0 ? 0 : score);
  return bits >> 31 ? ~bits : bits | 1U << 31;
}

// Among equals, the lower id is better.
__device__ unsigned long long merit(float logit, int id) {
  return static_cast<unsigned long long>(merit(logit)) << 32 | ~static_cast<uint32_t>(id);
}

template <int kEach>
__global__ void __launch_bounds__(kThreads) route(const RouteArgs args) {
  prefetch_vector(args.expert_scales, args.scores.cols);
  take_turn();
  const int lane = lane_index();
  const int row = thread_in_grid() / kWarp;
  if (row >= args.scores.rows) return;
  const float* scores = row_of(args.scores, row);
  uint32_t merits[kEach];  // 0 once picked.
#pragma unroll
  for (int i = 0; i < kEach; ++i) merits[i] = i * kWarp + lane < args.scores.cols ? merit(scores[i * kWarp + lane]) : 0;

  int pick = 0;  // Lane r keeps the expert of rank r.
  for (int rank = 0; rank < args.out.per_row; ++rank) {
    uint32_t best = 0;
    int place = 0;
#pragma unroll
    for (int i = 0; i < kEach; ++i) {
      place = merits[i] > best ? i : place;
      best = max(best, merits[i]);
    }
    const bool holds_best = best == __reduce_max_sync(kAllLanes, best);
    const int expert = __reduce_min_sync(kAllLanes, holds_best ? place * kWarp + lane : kMostExperts);
#pragma unroll
    for (int i = 0; i < kEach; ++i) merits[i] = i * kWarp + lane == expert ? 0 : merits[i];
    if (lane == rank) pick = expert;
  }

  const bool has_pick = lane < args.out.per_row;
  const float score = scores[pick];
  const float scale = args.expert_scales[pick];
  const float highest = __shfl_sync(kAllLanes, score, 0);
  const float weight = has_pick ? expf(score - highest) : 0;
  const float total = warp_sum(weight);
  if (!has_pick) return;
  args.out.experts[row * args.out.per_row + lane] = pick;
  args.out.weights[row * args.out.per_row + lane] = weight / total * scale;
}

// The order within an expert depends on timing, but no result depends on that order.
__global__ void __launch_bounds__(kMostExperts) sort_choices(const SortArgs args) {
  __shared__ int counts[kMostExperts];
  __shared__ int next_place[kMostExperts];
  take_turn();
  const int expert = threadIdx.x;
  const int choices = args.routing.rows * args.routing.per_row;
  counts[expert] = 0;
  for (int i = threadIdx.x; i < args.batch_count; i += kMostExperts) args.batches[i] = {};
  __syncthreads();
  for (int i = threadIdx.x; i < choices; i += kMostExperts) atomicAdd(&counts[args.routing.experts[i]], 1);
  __syncthreads();

  int first = 0;
  int batch = 0;
  for (int earlier = 0; counts[expert] > 0 && earlier < expert; ++earlier) {
    first += counts[earlier];
    batch += divide_up(counts[earlier], args.batch_rows);
  }
  next_place[expert] = first;
  for (int done = 0; done < counts[expert]; done += args.batch_rows) {
    args.batches[batch++] = {expert, first + done, min(args.batch_rows, counts[expert] - done)};
  }
  __syncthreads();
  for (int i = threadIdx.x; i < choices; i += kMostExperts) {
    args.sorted_choices[atomicAdd(&next_place[args.routing.experts[i]], 1)] = i;
  }
}

// Calls visit(logit, id) for the lane's part of the warp's segment.
template <class Visit>
__device__ void for_each_logit(const ShortListArgs& args, Visit visit) {
  const int first = thread_in_grid() / kWarp * kSegmentLogits + lane_index();
#pragma unroll
  for (int id = first; id < first + kSegmentLogits; id += kWarp) {
    if (id < args.logits.cols) visit(row_of(args.logits, blockIdx.y)[id], id);
  }
}

__global__ void __launch_bounds__(kThreads) find_segment_bests(const ShortListArgs args) {
  take_turn();
  unsigned long long best = 0;
  for_each_logit(args, [&](float logit, int id) { best = max(best, merit(logit, id)); });
  best = warp_max(best);
  if (lane_index() == 0 && best > 0) args.segment_bests[blockIdx.y * args.segments() + thread_in_grid() / kWarp] = best;
}

__global__ void __launch_bounds__(kThreads) find_bar(const ShortListArgs args) {
  take_turn();
  const int segments = args.segments();
  const unsigned long long* bests = args.segment_bests + blockIdx.y * segments;
  const int segment = thread_in_grid() / kWarp;
  if (segment >= segments) return;
  const unsigned long long mine = bests[segment];
  int better = 0;
#pragma unroll 16
  for (int other = lane_index(); other < segments; other += kWarp) better += bests[other] > mine;
  if (__reduce_add_sync(kAllLanes, better) != args.wanted - 1 || lane_index() != 0) return;
  args.states[blockIdx.y] = {mine, 0};
}

__global__ void __launch_bounds__(kThreads) list_logits(const ShortListArgs args) {
  take_turn();
  ListState& state = args.states[blockIdx.y];
  const unsigned long long bar = state.bar;
  for_each_logit(args, [&](float logit, int id) {
    const int place = merit(logit, id) >= bar ? atomicAdd(&state.listed, 1) : kListEntries;
    if (place < kListEntries) args.lists[blockIdx.y * kListEntries + place] = {id, logit};
  });
}

}  // namespace

Kernel<RouteArgs> route_kernel(int experts) {
  return {experts <= 4 * kWarp ? route<4> : route<kMostExperts / kWarp>, kThreads};
}

Kernel<SortArgs> sort_choices_kernel() { return {sort_choices, kMostExperts}; }

std::array<Kernel<ShortListArgs>, 3> short_list_kernels() {
  return {{{find_segment_bests, kThreads}, {find_bar, kThreads}, {list_logits, kThreads}}};
}

}  // namespace gemlet::cuda
