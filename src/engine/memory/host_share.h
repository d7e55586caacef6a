#pragma once

#include "backend/gpu/split_backend.h"
#include "checkpoint/checkpoint.h"

namespace gemlet {

// What of a model can be left in the host's memory beside a GPU, within `room` bytes of it: the last layers of a dense
// model, or the experts of the first layers of one that streams them.
//
// It is the last layers because on E2B and E4B those see only a prompt's last token, and so never cross the link.
class HostShare {
 public:
  HostShare() = default;  // Nothing can.
  HostShare(const Checkpoint& checkpoint, const Backend& gpu, uint64_t room);

  int most_layers() const { return static_cast<int>(layers_.size()); }

  // These are for so many of those layers.
  uint64_t host_bytes(int count) const;
  uint64_t freed_gpu_bytes(int count) const;     // Of a dense model's weights.
  uint64_t streamed_gpu_bytes(int count) const;  // What the GPU needs to have one of them at a time.
  std::vector<LayerMatrices> matrices(int count) const;

 private:
  struct Layer {
    LayerMatrices matrices;
    uint64_t loaded_bytes = 0;
    uint64_t streamed_bytes = 0;
  };

  std::span<const Layer> first(int count) const { return std::span(layers_).first(count); }

  std::vector<Layer> layers_;  // In the order in which they go to the host.
};

}  // namespace gemlet
