#pragma once

#include <vulkan/vulkan_core.h>

#include <vector>

namespace gemlet::vulkan {

// Throws a `memory` or a `device` error unless the call succeeded.
void check(VkResult result);
bool has_lost_device();  // As far as `check` has seen.

// The process's Vulkan instance and the functions that we call. It lasts until the process ends.
struct Api {
  PFN_vkGetInstanceProcAddr find;
  VkInstance instance;

#define GEMLET_VULKAN(name) PFN_vk##name name = reinterpret_cast<PFN_vk##name>(find(instance, "vk" #name))
  GEMLET_VULKAN(AllocateCommandBuffers);
  GEMLET_VULKAN(AllocateMemory);
  GEMLET_VULKAN(BeginCommandBuffer);
  GEMLET_VULKAN(BindBufferMemory);
  GEMLET_VULKAN(CmdBindPipeline);
  GEMLET_VULKAN(CmdCopyBuffer);
  GEMLET_VULKAN(CmdDispatch);
  GEMLET_VULKAN(CmdPipelineBarrier);
  GEMLET_VULKAN(CmdPushConstants);
  GEMLET_VULKAN(CreateBuffer);
  GEMLET_VULKAN(CreateCommandPool);
  GEMLET_VULKAN(CreateComputePipelines);
  GEMLET_VULKAN(CreateDevice);
  GEMLET_VULKAN(CreateFence);
  GEMLET_VULKAN(CreatePipelineCache);
  GEMLET_VULKAN(CreatePipelineLayout);
  GEMLET_VULKAN(CreateShaderModule);
  GEMLET_VULKAN(DestroyBuffer);
  GEMLET_VULKAN(DestroyCommandPool);
  GEMLET_VULKAN(DestroyFence);
  GEMLET_VULKAN(DestroyShaderModule);
  GEMLET_VULKAN(EndCommandBuffer);
  GEMLET_VULKAN(EnumerateDeviceExtensionProperties);
  GEMLET_VULKAN(EnumeratePhysicalDevices);
  GEMLET_VULKAN(FreeMemory);
  GEMLET_VULKAN(GetBufferDeviceAddress);
  GEMLET_VULKAN(GetBufferMemoryRequirements);
  GEMLET_VULKAN(GetDeviceQueue);
  GEMLET_VULKAN(GetPhysicalDeviceFeatures2);
  GEMLET_VULKAN(GetPhysicalDeviceMemoryProperties2);
  GEMLET_VULKAN(GetPhysicalDeviceProperties);
  GEMLET_VULKAN(GetPhysicalDeviceProperties2);
  GEMLET_VULKAN(GetPhysicalDeviceQueueFamilyProperties);
  GEMLET_VULKAN(GetPipelineCacheData);
  GEMLET_VULKAN(MapMemory);
  GEMLET_VULKAN(QueueSubmit);
  GEMLET_VULKAN(ResetFences);
  GEMLET_VULKAN(WaitForFences);
#undef GEMLET_VULKAN
};

// The first call opens the loader, or throws a `device` error that says why it cannot.
const Api& vk();

// For the functions that give first a count and then the items.
template <class Item, class Function, class... Arguments>
std::vector<Item> list_of(Function function, Arguments... arguments) {
  uint32_t count = 0;
  function(arguments..., &count, nullptr);
  std::vector<Item> items(count);
  function(arguments..., &count, items.data());
  items.resize(count);
  return items;
}

bool has_extension(const std::vector<VkExtensionProperties>& extensions, const char* name);

// Owns something that was made on a device.
template <class Handle, auto destroy>
class Owned {
 public:
  Owned() = default;
  Owned(const Owned&) = delete;
  Owned& operator=(const Owned&) = delete;
  ~Owned() {
    if (handle_) (vk().*destroy)(device_, handle_, nullptr);
  }

  template <class Create, class Info>
  VkResult create(VkDevice device, Create function, const Info& info) {
    Handle made = VK_NULL_HANDLE;
    const VkResult result = function(device_ = device, &info, nullptr, &made);
    if (result == VK_SUCCESS) handle_ = made;
    return result;
  }

  const Handle& get() const { return handle_; }

 private:
  VkDevice device_ = VK_NULL_HANDLE;
  Handle handle_ = VK_NULL_HANDLE;
};

}  // namespace gemlet::vulkan
