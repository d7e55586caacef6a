#pragma once

#include "backend/vulkan/memory.h"

namespace gemlet::vulkan {

// Backend::rank. For the best few of a row, the GPU makes a short list that the host chooses from. Any other question
// brings the whole row to the host.
class Ranker {
 public:
  static constexpr uint64_t kWorkspaceBytes = 256 * kKiB;

  explicit Ranker(Context& context) : queue_(context.queue), lists_(context) {}

  void rank(Tensor logits, std::span<Ranking> rankings);

 private:
  void rank_some(Tensor logits, std::span<Ranking> rankings);

  Queue& queue_;
  Workspace lists_;
  std::vector<float> row_;
};

}  // namespace gemlet::vulkan
