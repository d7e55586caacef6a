// Weights that cross from HostCopies to the card while it computes. They travel as they are stored, and the card
// rearranges them into tiles.
#pragma once

#include <span>
#include <vector>

#include "backend/cuda/weights.h"

namespace gemlet::cuda {

// A stream for transfers, and the room on the card where they arrive.
class Lane {
 public:
  explicit Lane(Gpu& gpu) : gpu_(gpu) {}
  Lane(const Lane&) = delete;
  Lane& operator=(const Lane&) = delete;
  ~Lane() { cudaStreamSynchronize(stream()); }

  cudaStream_t stream() const { return stream_.get(); }
  void reserve(uint64_t bytes) { arrived_.reserve<uint8_t>(bytes); }
  void discard() { arrived_.discard(); }

  // Starts to send matrices that are one run of a copy, and says where each will be. If the copy is not pinned, this
  // returns only once the driver has read it.
  std::vector<StoredRows> send(std::span<const StoredTensor> copies);

 private:
  Gpu& gpu_;
  Stream stream_ = make_stream();
  Workspace arrived_{gpu_};
};

// Backend::stream_matrices. A layer is sent as soon as the one before it has been rearranged.
class LayerStream {
 public:
  explicit LayerStream(Gpu& gpu) : gpu_(gpu) {}

  static uint64_t bytes(std::span<const StoredTensor> stored);

  std::vector<std::unique_ptr<Weight>> bring(std::span<const StoredTensor> copies);

  void discard_workspace() {
    lane_.discard();
    tiles_.discard();
  }

 private:
  Gpu& gpu_;
  Lane lane_{gpu_};
  Workspace tiles_{gpu_};
  Event sent_ = make_event();
  Event rearranged_ = make_event();
};

}  // namespace gemlet::cuda
