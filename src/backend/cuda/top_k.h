#pragma once

#include <vector>

#include "backend/cuda/memory.h"

namespace gemlet::cuda {

// Backend::top_k. The card makes a short list, in host memory, and the host picks from that.
class TopK {
 public:
  explicit TopK(Gpu& gpu) : gpu_(gpu) {}

  void find(Tensor logits, std::span<Candidate> best);

 private:
  void find_on_host(Tensor logits, std::span<Candidate> best);

  Gpu& gpu_;
  Workspace counters_{gpu_};
  PinnedMemory list_;  // Between calls, every entry is unused.
  std::vector<float> row_;
};

}  // namespace gemlet::cuda
