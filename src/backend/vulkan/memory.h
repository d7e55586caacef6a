#pragma once

#include <optional>

#include "backend/operands.h"
#include "backend/vulkan/queue.h"

namespace gemlet::vulkan {

// What the parts of a back end share.
struct Context {
  static constexpr uint64_t kStagingBytes = 2 * kMiB;

  explicit Context(Gpu& gpu) : queue(gpu, kStagingBytes) {}

  const Card& card() const { return queue.gpu().card(); }

  // What a driver hands out: a card's own pages, or a few of the host's. Only small buffers share one.
  uint64_t page_bytes() const { return card().shares_memory() ? 64 * kKiB : 2 * kMiB; }
  uint64_t footprint(uint64_t bytes) const {
    return round_up(bytes, bytes > page_bytes() / 2 ? page_bytes() : 4 * kKiB);
  }

  Queue queue;
  uint64_t allocated_bytes = 0;
};

class DeviceBuffer : public Buffer {
 public:
  DeviceBuffer(Context& context, uint64_t bytes)
      : context_(context),
        size_(round_up(std::max<uint64_t>(bytes, 1), 16)),
        allocation_(context.queue.gpu(), size_, Allocation::Use::shaders) {
    context_.allocated_bytes += context_.footprint(size_);
  }
  DeviceBuffer(const DeviceBuffer&) = delete;
  DeviceBuffer& operator=(const DeviceBuffer&) = delete;
  ~DeviceBuffer() override {
    context_.queue.drain();
    context_.allocated_bytes -= context_.footprint(size_);
  }

  uint8_t* data() const override { return allocation_.address(); }
  uint8_t* mapped() const { return allocation_.mapped(); }
  uint64_t size() const { return size_; }

 private:
  Context& context_;
  uint64_t size_;
  Allocation allocation_;
};

// Memory that an op needs for itself. It grows on demand, which loses its contents and waits for the GPU.
class Workspace {
 public:
  explicit Workspace(Context& context) : context_(context) {}

  template <class T>
  T* reserve(uint64_t count) {
    if (!buffer_ || buffer_->size() < count * sizeof(T))
      buffer_.emplace(context_, context_.footprint(count * sizeof(T)));
    return reinterpret_cast<T*>(buffer_->data());
  }

  template <class T>
  T* send(std::span<const T> values) {
    T* sent = reserve<T>(values.size());
    context_.queue.write(sent, values.data(), values.size_bytes());
    return sent;
  }

  Tensor tensor(int rows, int cols) { return {reserve<float>(static_cast<uint64_t>(rows) * cols), rows, cols, cols}; }

  void discard() { buffer_.reset(); }

 private:
  Context& context_;
  std::optional<DeviceBuffer> buffer_;
};

// Whether a shader may load four floats at once there.
inline bool is_aligned(const float* address) { return reinterpret_cast<uintptr_t>(address) % 16 == 0; }

// A norm or none, as shaders take it.
struct NormArg {
  NormArg(std::optional<Norm> norm = {})  // NOLINT(google-explicit-constructor)
      : weight(norm ? norm->weight : nullptr), epsilon(norm ? norm->epsilon : 0), is_on(norm.has_value()) {}

  const float* weight;
  float epsilon;
  int32_t is_on;
};

}  // namespace gemlet::vulkan
