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
  int batch_rows = 0;

  bool operator==(const SortArgs&) const = default;
};
Kernel<SortArgs> sort_choices_kernel();

// Three launches find a short list that holds the best `wanted` of a row, blockIdx.y. Each has a warp for each segment.
// The first takes each segment's best; the second ranks those to find a bar that at least `wanted` logits reach; the
// third lists the logits that do, in no particular order. There are at most wanted * kSegmentLogits of them, and
// seldom many more than `wanted`; those that the list has no room for are left out.
constexpr int kSegmentLogits = 128;
constexpr int kListEntries = 16384;

struct ListState {
  unsigned long long bar;
  int listed;
};

struct ShortListArgs {
  Tensor logits;
  int wanted = 0;                               // No more than there are segments.
  unsigned long long* segment_bests = nullptr;  // [rows, segments]
  ListState* states = nullptr;                  // [rows]
  Candidate* lists = nullptr;                   // [rows, kListEntries]

  constexpr int segments() const { return divide_up(logits.cols, kSegmentLogits); }

  bool operator==(const ShortListArgs&) const = default;
};
std::array<Kernel<ShortListArgs>, 3> short_list_kernels();

}  // namespace gemlet::cuda
