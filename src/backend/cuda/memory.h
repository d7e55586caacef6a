#pragma once

#include <optional>

#include "backend/cuda/queue.h"
#include "os/file.h"

namespace gemlet::cuda {

// What the parts of the back end share.
struct Gpu {
  Queue queue;
  uint64_t allocated_bytes = 0;
};

class DeviceBuffer : public Buffer {
 public:
  static constexpr uint64_t kPageBytes = 2 * kMiB;  // What the driver hands out. Only small buffers share a page.

  DeviceBuffer(Gpu& gpu, uint64_t bytes);
  DeviceBuffer(const DeviceBuffer&) = delete;
  DeviceBuffer& operator=(const DeviceBuffer&) = delete;
  ~DeviceBuffer() override;

  // What a buffer of this size takes of the card.
  static uint64_t footprint(uint64_t bytes);

  uint8_t* data() const override { return data_; }
  uint64_t size() const { return size_; }

 private:
  Gpu& gpu_;
  uint64_t size_;
  uint8_t* data_ = nullptr;
};

// Memory that an op needs for itself. It grows on demand, which loses its contents and waits for the card.
class Workspace {
 public:
  explicit Workspace(Gpu& gpu) : gpu_(gpu) {}

  template <class T>
  T* reserve(uint64_t count) {
    if (!buffer_ || buffer_->size() < count * sizeof(T)) {
      buffer_.emplace(gpu_, DeviceBuffer::footprint(count * sizeof(T)));
    }
    return reinterpret_cast<T*>(buffer_->data());
  }

  void discard() { buffer_.reset(); }

 private:
  Gpu& gpu_;
  std::optional<DeviceBuffer> buffer_;
};

// Copies on the card, or to or from pinned memory. Unlike cudaMemcpy, a launch can overlap others and be in a graph.
void launch_copy(Queue& queue, void* destination, const uint8_t* source, uint64_t bytes);

// Backend::write and Backend::read.
void write_to_card(Queue& queue, void* destination, const void* host, uint64_t bytes);
void read_from_card(Queue& queue, void* host, const void* source, uint64_t bytes);

// Backend::pin, and whether a file is a copy that was pinned.
std::shared_ptr<void> pin_copy(Queue& queue, const File& copy);
bool is_pinned(const File& copy);

// In either direction, on the calling thread's own stream.
void copy_aside(void* destination, const void* source, uint64_t bytes);

}  // namespace gemlet::cuda
