#include "backend/cuda/kernels/choose.h"
#include "backend/cuda/kernels/merit.cuh"

namespace gemlet::cuda {
namespace {

constexpr int kThreads = 256;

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

}  // namespace

Kernel<RouteArgs> route_kernel(int experts) {
  return {experts <= 4 * kWarp ? route<4> : route<kMostExperts / kWarp>, kThreads};
}

Kernel<SortArgs> sort_choices_kernel() { return {sort_choices, kMostExperts}; }

}  // namespace gemlet::cuda
