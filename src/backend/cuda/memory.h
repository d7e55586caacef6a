#pragma once

#include "backend/cuda/queue.h"
#include "backend/gpu/device_memory.h"
#include "os/file.h"

namespace gemlet::cuda {

constexpr Paging kPaging{2 * kMiB, 512};

// What the parts of the back end share.
struct Gpu {
  Queue queue;
  DeviceMemory memory{kPaging};
};

class DeviceBuffer : public CountedBuffer {
 public:
  DeviceBuffer(Gpu& gpu, uint64_t bytes);
  DeviceBuffer(const DeviceBuffer&) = delete;
  DeviceBuffer& operator=(const DeviceBuffer&) = delete;
  ~DeviceBuffer() override;

  uint8_t* data() const override { return data_; }

 private:
  Queue& queue_;
  uint8_t* data_ = nullptr;
};

using Workspace = DeviceWorkspace<DeviceBuffer, Gpu>;

// Copies on the card, or to or from pinned memory. Unlike cudaMemcpy, a launch can overlap others and be in a graph.
void launch_copy(Queue& queue, void* destination, const uint8_t* source, uint64_t bytes);

// Backend::write and Backend::read.
void write_to_card(Queue& queue, void* destination, const void* host, uint64_t bytes);
void read_from_card(Queue& queue, void* host, const void* source, uint64_t bytes);

// Backend::pin, and whether a file is a copy that was pinned.
std::shared_ptr<void> pin_copy(Queue& queue, const File& copy);
bool is_pinned(const File& copy);

// Starts to send `bytes` from where an extent of HostCopies begins. If that copy is not pinned, this returns only once
// the driver has read it.
void send_from_copy(const Card& card, uint8_t* destination, const Extent& source, uint64_t bytes, cudaStream_t stream);

// In either direction, on the calling thread's own stream.
void copy_aside(void* destination, const void* source, uint64_t bytes);

}  // namespace gemlet::cuda
