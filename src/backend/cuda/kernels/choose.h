// Kernels that pick the experts of a row, and sort the picks.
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

}  // namespace gemlet::cuda
