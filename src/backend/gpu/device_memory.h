// How a GPU's back end counts and reuses its memory. In the templates, a DeviceBuffer is that back end's CountedBuffer,
// made from its Owner and a size, and an Owner has a DeviceMemory called `memory`.
#pragma once

#include <algorithm>
#include <optional>

#include "backend/operands.h"
#include "base/numbers.h"

namespace gemlet {

// What a driver hands out. Only small buffers share a page.
struct Paging {
  uint64_t page_bytes = 1;
  uint64_t least_bytes = 1;

  constexpr uint64_t footprint(uint64_t bytes) const {
    return round_up(bytes, bytes > page_bytes / 2 ? page_bytes : least_bytes);
  }
};

struct DeviceMemory {
  Paging paging;
  uint64_t allocated_bytes = 0;
};

// Its size is a multiple of 16, as kernels may read the last bytes as part of an aligned 16.
class CountedBuffer : public Buffer {
 public:
  CountedBuffer(const CountedBuffer&) = delete;
  CountedBuffer& operator=(const CountedBuffer&) = delete;
  ~CountedBuffer() override { memory_.allocated_bytes -= memory_.paging.footprint(size_); }

  uint64_t size() const { return size_; }

 protected:
  CountedBuffer(DeviceMemory& memory, uint64_t bytes)
      : memory_(memory), size_(round_up(std::max<uint64_t>(bytes, 1), 16)) {
    memory_.allocated_bytes += memory_.paging.footprint(size_);
  }

 private:
  DeviceMemory& memory_;
  uint64_t size_;
};

// Memory that an op needs for itself. It grows on demand, which loses its contents and waits for the GPU.
template <class DeviceBuffer, class Owner>
class DeviceWorkspace {
 public:
  explicit DeviceWorkspace(Owner& owner) : owner_(owner) {}

  template <class T>
  T* reserve(uint64_t count) {
    const uint64_t bytes = count * sizeof(T);
    if (!buffer_ || buffer_->size() < bytes) buffer_.emplace(owner_, owner_.memory.paging.footprint(bytes));
    return reinterpret_cast<T*>(buffer_->data());
  }

  void discard() { buffer_.reset(); }

 protected:
  Owner& owner() const { return owner_; }

 private:
  Owner& owner_;
  std::optional<DeviceBuffer> buffer_;
};

}  // namespace gemlet
