#pragma once

#include <vector>

#include "backend/cuda/memory.h"

namespace gemlet::cuda {

// Backend::top_k_of_rows. The card makes a short list for each row, in host memory, and the host picks from that.
class TopK {
 public:
  explicit TopK(Gpu& gpu) : gpu_(gpu) {}

  void find(Tensor logits, std::span<Candidate> best);

 private:
  void make_lists(Tensor logits, int wanted);
  bool take_list(int row, std::span<Candidate> best);
  Candidate* list_of(int row) const;
  void find_on_host(Tensor logits, std::span<Candidate> best);

  Gpu& gpu_;
  Workspace segment_bests_{gpu_};
  Workspace states_{gpu_};
  PinnedMemory lists_;  // Between calls, every entry is unused.
  int list_count_ = 0;
  std::vector<float> row_;
};

}  // namespace gemlet::cuda
