#pragma once

#include <vector>

#include "backend/cuda/kernels/rank.h"
#include "backend/cuda/memory.h"

namespace gemlet::cuda {

// The ops of Backend that find the best tokens. For `rank`, the card writes its answers straight to host memory.
class Ranker {
 public:
  explicit Ranker(Gpu& gpu) : gpu_(gpu) {}

  static constexpr uint64_t kWorkspaceBytes = 8 * kMiB;  // For more than kMaxDecodeRows rows of the largest vocabulary.

  void rank(Tensor logits, std::span<Ranking> rankings);
  void choose_tokens(Tensor logits, int32_t* ids);

  void discard_workspace() {
    tasks_.discard();
    segments_.discard();
  }

 private:
  RankArgs summarise(Tensor logits, const RankTask* tasks, int count);
  void rank_together(Tensor logits, std::span<Ranking* const> rankings);
  void rank_on_host(Tensor logits, Ranking& ranking);

  Gpu& gpu_;
  Workspace tasks_{gpu_};
  Workspace segments_{gpu_};
  PinnedMemory results_;  // A RankResult for each task.
  size_t result_count_ = 0;
  std::vector<float> row_;
};

}  // namespace gemlet::cuda
