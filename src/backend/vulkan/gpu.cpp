#include "backend/vulkan/gpu.h"

#include "backend/vulkan/cooperative.h"
#include "base/fail.h"
#include "base/units.h"

namespace gemlet::vulkan {
namespace {

VkDevice create_device(const Card& card) {
  const float priority = 0.5F;
  const VkDeviceQueueCreateInfo queue{.sType = VK_STRUCTURE_TYPE_DEVICE_QUEUE_CREATE_INFO,
                                      .queueFamilyIndex = card.queue_family,
                                      .queueCount = 1,
                                      .pQueuePriorities = &priority};
  VkPhysicalDeviceVulkan12Features optional{.sType = VK_STRUCTURE_TYPE_PHYSICAL_DEVICE_VULKAN_1_2_FEATURES,
                                            .shaderFloat16 = card.matrices.has_value(),
                                            .bufferDeviceAddress = VK_TRUE,
                                            .vulkanMemoryModel = card.matrices.has_value()};
  const VkPhysicalDeviceFeatures features{.shaderInt64 = VK_TRUE};
  const VkDeviceCreateInfo info{.sType = VK_STRUCTURE_TYPE_DEVICE_CREATE_INFO,
                                .pNext = &optional,
                                .queueCreateInfoCount = 1,
                                .pQueueCreateInfos = &queue,
                                .enabledExtensionCount = static_cast<uint32_t>(card.extensions.size()),
                                .ppEnabledExtensionNames = card.extensions.data(),
                                .pEnabledFeatures = &features};
  VkDevice device = VK_NULL_HANDLE;
  with_cooperative_features(card, [&](void* chain) {
    VkPhysicalDeviceShaderIntegerDotProductFeatures dots{
        VK_STRUCTURE_TYPE_PHYSICAL_DEVICE_SHADER_INTEGER_DOT_PRODUCT_FEATURES, chain, VK_TRUE};
    optional.pNext = card.has_dots ? &dots : chain;
    check(vk().CreateDevice(card.handle, &info, nullptr, &device));
  });
  return device;
}

}  // namespace

Gpu::Gpu(const Card& card)
    : card_(card), device_(create_device(card)), pipelines_(device_, card.cache_folder / "pipelines") {
  vk().GetDeviceQueue(device_, card_.queue_family, 0, &queue_);
}

void Gpu::submit(VkCommandBuffer commands, VkFence fence) {
  const VkSubmitInfo info{
      .sType = VK_STRUCTURE_TYPE_SUBMIT_INFO, .commandBufferCount = 1, .pCommandBuffers = &commands};
  const std::lock_guard lock(queue_mutex_);
  check(vk().QueueSubmit(queue_, 1, &info, fence));
}

Gpu::Place Gpu::locate(Address address) {
  const std::lock_guard lock(buffers_mutex_);
  const auto& [first, buffer] = *std::prev(buffers_.upper_bound(address));
  return {buffer, address - first};
}

Allocation::Allocation(Gpu& gpu, uint64_t bytes, Use use) : gpu_(gpu) {
  const Card& card = gpu.card();
  if (bytes > card.largest_buffer) {
    fail(ErrorKind::memory, "{} takes at most {} in one piece, and {} are needed; use smaller weights, or --device cpu",
         card.name, format_bytes(card.largest_buffer), format_bytes(bytes));
  }
  check(buffer_.create(
      gpu.device(), vk().CreateBuffer,
      VkBufferCreateInfo{.sType = VK_STRUCTURE_TYPE_BUFFER_CREATE_INFO,
                         .size = bytes,
                         .usage = VK_BUFFER_USAGE_TRANSFER_SRC_BIT | VK_BUFFER_USAGE_TRANSFER_DST_BIT |
                                  VK_BUFFER_USAGE_STORAGE_BUFFER_BIT | VK_BUFFER_USAGE_SHADER_DEVICE_ADDRESS_BIT}));

  const bool is_mapped = use == Use::staging || card.shares_memory();
  take_memory(is_mapped ? VK_MEMORY_PROPERTY_HOST_VISIBLE_BIT | VK_MEMORY_PROPERTY_HOST_COHERENT_BIT
                        : VK_MEMORY_PROPERTY_DEVICE_LOCAL_BIT,
              use == Use::staging ? VK_MEMORY_PROPERTY_HOST_CACHED_BIT : VK_MEMORY_PROPERTY_DEVICE_LOCAL_BIT);
  check(vk().BindBufferMemory(gpu.device(), buffer(), memory_.get(), 0));
  if (is_mapped) {
    check(vk().MapMemory(gpu.device(), memory_.get(), 0, VK_WHOLE_SIZE, 0, reinterpret_cast<void**>(&mapped_)));
  }

  const VkBufferDeviceAddressInfo info{.sType = VK_STRUCTURE_TYPE_BUFFER_DEVICE_ADDRESS_INFO, .buffer = buffer()};
  address_ = Address(vk().GetBufferDeviceAddress(gpu.device(), &info));
  const std::lock_guard lock(gpu_.buffers_mutex_);
  gpu_.buffers_[address_] = buffer();
}

Allocation::~Allocation() {
  const std::lock_guard lock(gpu_.buffers_mutex_);
  gpu_.buffers_.erase(address_);
}

// The driver lists its types of memory best first. An integrated GPU may have only a little of the preferred kind.
void Allocation::take_memory(VkMemoryPropertyFlags needed, VkMemoryPropertyFlags preferred) {
  constexpr VkMemoryPropertyFlags kOrdinary = VK_MEMORY_PROPERTY_DEVICE_LOCAL_BIT |
                                              VK_MEMORY_PROPERTY_HOST_VISIBLE_BIT |
                                              VK_MEMORY_PROPERTY_HOST_COHERENT_BIT | VK_MEMORY_PROPERTY_HOST_CACHED_BIT;
  VkMemoryRequirements requirements;
  vk().GetBufferMemoryRequirements(gpu_.device(), buffer(), &requirements);
  const VkMemoryAllocateFlagsInfo flags{.sType = VK_STRUCTURE_TYPE_MEMORY_ALLOCATE_FLAGS_INFO,
                                        .flags = VK_MEMORY_ALLOCATE_DEVICE_ADDRESS_BIT};
  const VkPhysicalDeviceMemoryProperties& memory = gpu_.card().memory;
  VkResult result = VK_ERROR_OUT_OF_DEVICE_MEMORY;
  for (const VkMemoryPropertyFlags wanted : {needed | preferred, needed}) {
    for (uint32_t type = 0; type < memory.memoryTypeCount; ++type) {
      const VkMemoryPropertyFlags offered = memory.memoryTypes[type].propertyFlags;
      if ((requirements.memoryTypeBits >> type & 1) == 0 || (offered & wanted) != wanted || offered & ~kOrdinary) {
        continue;
      }
      result =
          memory_.create(gpu_.device(), vk().AllocateMemory,
                         VkMemoryAllocateInfo{VK_STRUCTURE_TYPE_MEMORY_ALLOCATE_INFO, &flags, requirements.size, type});
      if (result == VK_SUCCESS) return;
    }
  }
  check(result);
}

}  // namespace gemlet::vulkan
