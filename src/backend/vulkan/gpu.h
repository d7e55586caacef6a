#pragma once

#include <map>
#include <mutex>

#include "backend/vulkan/address.h"
#include "backend/vulkan/card.h"
#include "backend/vulkan/pipelines.h"

namespace gemlet::vulkan {

// The card, once it is open. Every back end of the process shares it, as they share one budget for it. It is never
// closed: at exit, the driver may have gone before our destructors run.
class Gpu {
 public:
  explicit Gpu(const Card& card);
  ~Gpu() = delete;

  const Card& card() const { return card_; }
  VkDevice device() const { return device_; }
  Pipelines& pipelines() { return pipelines_; }

  void submit(VkCommandBuffer commands, VkFence fence);

  // Copy commands take a buffer and an offset where shaders take an address.
  struct Place {
    VkBuffer buffer;
    uint64_t offset;
  };
  Place locate(Address address);

 private:
  friend class Allocation;

  Card card_;
  VkDevice device_;
  Pipelines pipelines_;
  std::mutex queue_mutex_;
  VkQueue queue_ = VK_NULL_HANDLE;
  std::mutex buffers_mutex_;
  std::map<Address, VkBuffer> buffers_;  // By their first address.
};

// A buffer with memory of its own, so that freeing it gives back just what the ledger was charged.
class Allocation {
 public:
  enum class Use { shaders, staging };

  Allocation(Gpu& gpu, uint64_t bytes, Use use);
  Allocation(const Allocation&) = delete;
  Allocation& operator=(const Allocation&) = delete;
  ~Allocation();

  VkBuffer buffer() const { return buffer_.get(); }
  Address address() const { return address_; }
  uint8_t* mapped() const { return mapped_; }  // The host's; null for memory that is the card's own.

 private:
  void take_memory(VkMemoryPropertyFlags needed, VkMemoryPropertyFlags preferred);

  Gpu& gpu_;
  Owned<VkDeviceMemory, &Api::FreeMemory> memory_;
  Owned<VkBuffer, &Api::DestroyBuffer> buffer_;
  Address address_;
  uint8_t* mapped_ = nullptr;
};

}  // namespace gemlet::vulkan
