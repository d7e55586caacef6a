#pragma once

#include <span>
#include <vector>

#include "backend/backend.h"

namespace gemlet {

// Up to so many rows, the CPU multiplies by a weight in the host's memory sooner than the link brings it to a GPU. By
// estimate, the two break even at 20 rows with PCIe 5 and a server's cores, and at 35 on a desktop.
constexpr int kMostCpuRows = 32;

// Weights that a GPU has no room for, read into the host's memory in the layout of their files. The CPU computes from
// that one copy, and the GPU's link reads it too.
class HostCopies {
 public:
  HostCopies(Backend& gpu, int threads) : gpu_(gpu), threads_(threads) {}

  // The same tensors, in a file that lies in memory. They must have the same count: the first matrix of each comes
  // first, then the second of each, and so on. So a layer's matrices are one run of bytes, and so are an expert's.
  std::vector<StoredTensor> copy(std::span<const StoredTensor> tensors);
  StoredExperts copy(const StoredExperts& experts);

  // The length of such a run.
  static uint64_t run_bytes(std::span<const StoredTensor> tensors);

  // What a copy takes of the host's memory.
  static uint64_t bytes(std::span<const StoredTensor> tensors);

 private:
  void pin(const File& copy);

  Backend& gpu_;
  int threads_;
  std::vector<std::shared_ptr<void>> pins_;
  bool is_refused_ = false;
};

}  // namespace gemlet
