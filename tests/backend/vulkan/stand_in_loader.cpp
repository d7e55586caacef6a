// A libvulkan that passes every call on to the real one, but lies or fails as the environment says:
//
//   STAND_IN_TYPE=N        Each device has this VkPhysicalDeviceType.
//   STAND_IN_HEAP=N        Each heap has so many bytes, all of them free.
//   STAND_IN_LARGEST=N     One allocation may have at most so many bytes.
//   STAND_IN_DOTS=1        Integer dot products are said to be fast.
//   STAND_IN_WRONG=NAME    The shader that has a variable of this name adds where it should multiply.
//   STAND_IN_CRASH=NAME    Compiling that shader kills the process.
//   STAND_IN_LOSE=NAME     The device is lost once that shader has been compiled.
//   STAND_IN_SUBMITS=N     The device is lost after so many submits.
//   STAND_IN_BYTES=N       Allocations fail once they have come to so many bytes.
#include <dlfcn.h>
#include <vulkan/vulkan_core.h>

#include <atomic>
#include <cstdlib>
#include <string_view>
#include <vector>

namespace {

PFN_vkGetPhysicalDeviceProperties real_properties;
PFN_vkGetPhysicalDeviceProperties2 real_more_properties;
PFN_vkGetPhysicalDeviceMemoryProperties2 real_memory;
PFN_vkCreateShaderModule real_create_shader;
PFN_vkQueueSubmit real_submit;
PFN_vkAllocateMemory real_allocate;
std::atomic<bool> is_lost;

bool is_past(const char* variable, uint64_t count) {
  const char* limit = std::getenv(variable);
  return limit != nullptr && count > std::strtoull(limit, nullptr, 10);
}

bool is_named_by(const char* variable, const VkShaderModuleCreateInfo& shader) {
  const char* name = std::getenv(variable);
  const std::string_view code(reinterpret_cast<const char*>(shader.pCode), shader.codeSize);
  return name != nullptr && code.find(name) != std::string_view::npos;
}

void properties(VkPhysicalDevice device, VkPhysicalDeviceProperties* out) {
  real_properties(device, out);
  if (const char* type = std::getenv("STAND_IN_TYPE")) out->deviceType = VkPhysicalDeviceType(std::atoi(type));
}

// These two look only at the first struct of a chain.
void more_properties(VkPhysicalDevice device, VkPhysicalDeviceProperties2* out) {
  real_more_properties(device, out);
  auto* dots = static_cast<VkPhysicalDeviceShaderIntegerDotProductProperties*>(out->pNext);
  if (dots != nullptr && dots->sType == VK_STRUCTURE_TYPE_PHYSICAL_DEVICE_SHADER_INTEGER_DOT_PRODUCT_PROPERTIES) {
    dots->integerDotProduct4x8BitPackedSignedAccelerated = std::getenv("STAND_IN_DOTS") != nullptr;
  }
  auto* limits = static_cast<VkPhysicalDeviceVulkan11Properties*>(out->pNext);
  if (const char* largest = std::getenv("STAND_IN_LARGEST");
      largest != nullptr && limits != nullptr &&
      limits->sType == VK_STRUCTURE_TYPE_PHYSICAL_DEVICE_VULKAN_1_1_PROPERTIES) {
    limits->maxMemoryAllocationSize = std::strtoull(largest, nullptr, 10);
  }
}

void memory(VkPhysicalDevice device, VkPhysicalDeviceMemoryProperties2* out) {
  real_memory(device, out);
  const char* heap = std::getenv("STAND_IN_HEAP");
  if (heap == nullptr) return;
  auto* budget = static_cast<VkPhysicalDeviceMemoryBudgetPropertiesEXT*>(out->pNext);
  for (uint32_t i = 0; i < out->memoryProperties.memoryHeapCount; ++i) {
    out->memoryProperties.memoryHeaps[i].size = std::strtoull(heap, nullptr, 10);
    if (budget != nullptr) budget->heapBudget[i] = budget->heapUsage[i] + out->memoryProperties.memoryHeaps[i].size;
  }
}

VkResult create_shader(VkDevice device, const VkShaderModuleCreateInfo* given, const VkAllocationCallbacks* allocator,
                       VkShaderModule* out) {
  constexpr uint32_t kOpFAdd = 129;
  constexpr uint32_t kOpFMul = 133;
  constexpr size_t kHeaderWords = 5;
  if (is_named_by("STAND_IN_CRASH", *given)) std::_Exit(139);
  if (is_named_by("STAND_IN_LOSE", *given)) is_lost = true;
  if (!is_named_by("STAND_IN_WRONG", *given)) return real_create_shader(device, given, allocator, out);
  std::vector<uint32_t> words(given->pCode, given->pCode + given->codeSize / 4);
  for (size_t i = kHeaderWords; i < words.size(); i += words[i] >> 16) {
    if ((words[i] & 0xffff) == kOpFMul) words[i] ^= kOpFMul ^ kOpFAdd;
  }
  VkShaderModuleCreateInfo planted = *given;
  planted.pCode = words.data();
  return real_create_shader(device, &planted, allocator, out);
}

VkResult submit(VkQueue queue, uint32_t count, const VkSubmitInfo* submits, VkFence fence) {
  static std::atomic<uint64_t> so_far;
  if (is_lost || is_past("STAND_IN_SUBMITS", ++so_far)) return VK_ERROR_DEVICE_LOST;
  return real_submit(queue, count, submits, fence);
}

VkResult allocate(VkDevice device, const VkMemoryAllocateInfo* info, const VkAllocationCallbacks* allocator,
                  VkDeviceMemory* out) {
  static std::atomic<uint64_t> so_far;
  if (is_past("STAND_IN_BYTES", so_far += info->allocationSize)) return VK_ERROR_OUT_OF_DEVICE_MEMORY;
  return real_allocate(device, info, allocator, out);
}

template <class Function>
PFN_vkVoidFunction swap_for(Function ours, Function& kept, PFN_vkVoidFunction real) {
  kept = reinterpret_cast<Function>(real);
  return reinterpret_cast<PFN_vkVoidFunction>(ours);
}

}  // namespace

// NOLINTNEXTLINE(readability-identifier-naming)
extern "C" PFN_vkVoidFunction vkGetInstanceProcAddr(VkInstance instance, const char* name) {
  static const auto find =
      reinterpret_cast<PFN_vkGetInstanceProcAddr>(dlsym(dlopen(REAL_LOADER, RTLD_NOW), "vkGetInstanceProcAddr"));
  const PFN_vkVoidFunction real = find(instance, name);
  const std::string_view wanted = name;
  if (wanted == "vkGetPhysicalDeviceProperties") return swap_for(properties, real_properties, real);
  if (wanted == "vkGetPhysicalDeviceProperties2") return swap_for(more_properties, real_more_properties, real);
  if (wanted == "vkGetPhysicalDeviceMemoryProperties2") return swap_for(memory, real_memory, real);
  if (wanted == "vkCreateShaderModule") return swap_for(create_shader, real_create_shader, real);
  if (wanted == "vkQueueSubmit") return swap_for(submit, real_submit, real);
  if (wanted == "vkAllocateMemory") return swap_for(allocate, real_allocate, real);
  return real;
}
