// Kernels that pick the best of a row: experts, and tokens.
#pragma once

#include "backend/cuda/kernels/block_product.h"

namespace gemlet::cuda {

constexpr int kMostExperts = 1024;

// Backend::route. One warp for each row.
struct RouteArgs {
  Tensor scores;
  const float* expert_scales = nullptr;
  Routing out;

  bool operator==(const RouteArgs&) const = default;
};
Kernel<RouteArgs> route_kernel(int experts);

// Orders a routing's choices by expert and cuts them into batches; those left over are empty. One block.
struct SortArgs {
  Routing routing;
  int32_t* sorted_choices = nullptr;
  ExpertBatch* batches = nullptr;
  int batch_count = 0;
};
Kernel<SortArgs> sort_choices_kernel();

// Three launches, each with one warp for each segment of the logits, find a short list that holds the best `wanted`.
// The first takes each segment's best; the second ranks those to find a bar that at least `wanted` logits reach; the
// third lists the logits that do, in no particular order. There are at most wanted * kSegmentLogits of them.
constexpr int kSegmentLogits = 128;

struct ShortListArgs {
  const float* logits = nullptr;
  int count = 0;
  int wanted = 0;  // No more than there are segments.
  unsigned long long* segment_bests = nullptr;
  unsigned long long* bar = nullptr;
  int* listed = nullptr;
  Candidate* list = nullptr;

  bool operator==(const ShortListArgs&) const = default;
};
std::array<Kernel<ShortListArgs>, 3> short_list_kernels();

}  // namespace gemlet::cuda
