// Kernels that find the best tokens in rows of logits.
#pragma once

#include "backend/cuda/kernels/kernel.h"

namespace gemlet::cuda {

constexpr int kSegmentLogits = 128;
constexpr int kMostSegments = 4096;
constexpr int kMostWanted = 1024;
constexpr int kMostNamed = 8192;

// A Ranking, with its lists on the card.
struct RankTask {
  const uint64_t* allowed;
  const Candidate* named;
  int allowed_words;  // 0 if all are allowed.
  int named_count;
  int row;
  int wanted;
  bool wants_total;
  float cap;
};

struct SegmentSummary {
  unsigned long long best;  // The merit of the best that is allowed; 0 if none is.
  float highest;            // Of the capped logits,
  float total;              // and the sum of their exponentials relative to that.
};

struct RankResult {
  int count;  // Of the best, which are in order. Negative if too many logits came close to be sorted.
  float log_total;
  Candidate best[kMostWanted];
  float named[kMostNamed];
};

struct RankArgs {
  Tensor logits;
  const RankTask* tasks = nullptr;
  SegmentSummary* summaries = nullptr;  // [tasks, segments]
  RankResult* results = nullptr;

  constexpr int segments() const { return divide_up(logits.cols, kSegmentLogits); }

  bool operator==(const RankArgs&) const = default;
};

// Reads the logits, once. A warp for each segment, and blockIdx.y is the task; or without tasks, the row.
Kernel<RankArgs> summarise_segments_kernel();

// Makes the results. One block for each task.
Kernel<RankArgs> short_list_kernel();

// Backend::choose_tokens, after summarise_segments without tasks. One block for each row.
struct ChooseArgs {
  const SegmentSummary* summaries = nullptr;
  int segments = 0;
  int32_t* ids = nullptr;

  bool operator==(const ChooseArgs&) const = default;
};
Kernel<ChooseArgs> choose_tokens_kernel();

// Gives -infinity to the tokens that are in none of the chosen clusters. A warp for each cluster; blockIdx.y is the
// row.
struct ClusterArgs {
  Tensor scores;
  int chosen = 0;
  const int32_t* tokens = nullptr;
  Tensor logits;

  bool operator==(const ClusterArgs&) const = default;
};
Kernel<ClusterArgs> drop_clusters_kernel();

}  // namespace gemlet::cuda
