#pragma once

#include <optional>

#include "backend/gpu/device_memory.h"
#include "backend/vulkan/queue.h"

namespace gemlet::vulkan {

// What the parts of a back end share.
struct Context {
  static constexpr uint64_t kStagingBytes = 2 * kMiB;

  // A driver hands out a card's own pages, or a few of the host's.
  explicit Context(Gpu& gpu)
      : queue(gpu, kStagingBytes), memory{{gpu.card().shares_memory() ? 64 * kKiB : 2 * kMiB, 4 * kKiB}} {}

  const Card& card() const { return queue.gpu().card(); }
  uint64_t footprint(uint64_t bytes) const { return memory.paging.footprint(bytes); }

  Queue queue;
  DeviceMemory memory;
};

class DeviceBuffer : public CountedBuffer {
 public:
  DeviceBuffer(Context& context, uint64_t bytes)
      : CountedBuffer(context.memory, bytes),
        queue_(context.queue),
        allocation_(queue_.gpu(), size() + (context.card().is_software() ? kSpareBytes : 0), Allocation::Use::shaders) {
  }
  DeviceBuffer(const DeviceBuffer&) = delete;
  DeviceBuffer& operator=(const DeviceBuffer&) = delete;
  ~DeviceBuffer() override { queue_.drain(); }

  uint8_t* data() const override { return address().as_operand(); }
  Address address() const { return allocation_.address(); }
  uint8_t* mapped() const { return allocation_.mapped(); }

 private:
  // lavapipe runs a loop's body once more with no thread active, and still loads from addresses that all threads share.
  // So it reads the element after the last.
  static constexpr uint64_t kSpareBytes = 16;

  Queue& queue_;
  Allocation allocation_;
};

class Workspace : public DeviceWorkspace<DeviceBuffer, Context> {
 public:
  using DeviceWorkspace::DeviceWorkspace;

  template <class T>
  T* send(std::span<const T> values) {
    T* sent = reserve<T>(values.size());
    owner().queue.write(Address(sent), values.data(), values.size_bytes());
    return sent;
  }

  Tensor tensor(int rows, int cols) { return {reserve<float>(static_cast<uint64_t>(rows) * cols), rows, cols, cols}; }
};

// Whether a shader may load four floats at once there.
inline bool is_aligned(const float* address) { return Address(address).is_multiple_of(16); }

// A norm or none, as shaders take it.
struct NormArg {
  NormArg(std::optional<Norm> norm = {})  // NOLINT(google-explicit-constructor)
      : weight(norm ? norm->weight : nullptr), epsilon(norm ? norm->epsilon : 0), is_on(norm.has_value()) {}

  const float* weight;
  float epsilon;
  int32_t is_on;
};

}  // namespace gemlet::vulkan
