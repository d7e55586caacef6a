#include "backend/vulkan/card.h"

#include <fmt/ranges.h>
#define XXH_INLINE_ALL
#include <xxhash.h>

#include <algorithm>
#include <cstdlib>

#include "backend/vulkan/cooperative.h"
#include "backend/vulkan/shader_code.h"
#include "base/fail.h"
#include "base/numbers.h"
#include "os/identity.h"

namespace gemlet::vulkan {
namespace {

constexpr const char* kBudgetExtension = VK_EXT_MEMORY_BUDGET_EXTENSION_NAME;
constexpr const char* kSubsetExtension = "VK_KHR_portability_subset";

std::filesystem::path cache_folder_of(const Card& card, const VkPhysicalDeviceProperties& properties) {
  const std::string identity =
      fmt::format("{} {} {} {} {} {}", GEMLET_VERSION, card.name, card.driver, properties.deviceID,
                  properties.driverVersion, fmt::join(properties.pipelineCacheUUID, " "));
  uint64_t hash = XXH3_64bits(identity.data(), identity.size());
  for (const auto& [name, spirv] : all_shaders()) hash = XXH3_64bits_withSeed(spirv.data(), spirv.size_bytes(), hash);
  return user_cache_folder() / "gemlet" / "vulkan" / fmt::format("{:016x}", hash);
}

void find_integer_dots(Card& card, const std::vector<VkExtensionProperties>& extensions) {
  if (!has_extension(extensions, VK_KHR_SHADER_INTEGER_DOT_PRODUCT_EXTENSION_NAME)) return;
  VkPhysicalDeviceShaderIntegerDotProductProperties speeds{
      VK_STRUCTURE_TYPE_PHYSICAL_DEVICE_SHADER_INTEGER_DOT_PRODUCT_PROPERTIES};
  VkPhysicalDeviceProperties2 properties{VK_STRUCTURE_TYPE_PHYSICAL_DEVICE_PROPERTIES_2, &speeds};
  vk().GetPhysicalDeviceProperties2(card.handle, &properties);
  card.has_dots = true;  // The extension requires its one feature.
  card.has_fast_dots = speeds.integerDotProduct4x8BitPackedSignedAccelerated;
  card.extensions.push_back(VK_KHR_SHADER_INTEGER_DOT_PRODUCT_EXTENSION_NAME);
}

// An integrated GPU may also have a heap that the host cannot see, which gemlet never uses.
bool can_be_mapped(const VkPhysicalDeviceMemoryProperties& memory, uint32_t heap) {
  return std::ranges::any_of(std::span(memory.memoryTypes, memory.memoryTypeCount), [heap](const VkMemoryType& type) {
    return type.heapIndex == heap && (type.propertyFlags & VK_MEMORY_PROPERTY_HOST_COHERENT_BIT) != 0;
  });
}

// Fills in what only a device of Vulkan 1.2 can be asked, and returns what it lacks.
std::string examine(Card& card, const VkPhysicalDeviceLimits& limits) {
  VkPhysicalDeviceVulkan12Properties newer{.sType = VK_STRUCTURE_TYPE_PHYSICAL_DEVICE_VULKAN_1_2_PROPERTIES};
  VkPhysicalDeviceVulkan11Properties older{.sType = VK_STRUCTURE_TYPE_PHYSICAL_DEVICE_VULKAN_1_1_PROPERTIES,
                                           .pNext = &newer};
  VkPhysicalDeviceProperties2 properties{.sType = VK_STRUCTURE_TYPE_PHYSICAL_DEVICE_PROPERTIES_2, .pNext = &older};
  vk().GetPhysicalDeviceProperties2(card.handle, &properties);
  card.driver = fmt::format("{} {}", newer.driverName, newer.driverInfo);
  card.largest_buffer = older.maxMemoryAllocationSize;

  VkPhysicalDeviceMemoryProperties2 memory{.sType = VK_STRUCTURE_TYPE_PHYSICAL_DEVICE_MEMORY_PROPERTIES_2};
  vk().GetPhysicalDeviceMemoryProperties2(card.handle, &memory);
  card.memory = memory.memoryProperties;

  const auto extensions = list_of<VkExtensionProperties>(vk().EnumerateDeviceExtensionProperties, card.handle, nullptr);
  for (const char* name : {kBudgetExtension, kSubsetExtension}) {
    if (has_extension(extensions, name)) card.extensions.push_back(name);
  }
  const char* portable = std::getenv("GEMLET_VULKAN_PORTABLE");
  // AMD's own drivers claim them on cards that would only imitate them, too slowly for a desktop's watchdog.
  const bool may_pretend =
      newer.driverID == VK_DRIVER_ID_AMD_PROPRIETARY || newer.driverID == VK_DRIVER_ID_AMD_OPEN_SOURCE;
  if (portable == nullptr || std::string_view(portable) != "1") {
    find_integer_dots(card, extensions);
    if (!may_pretend) find_cooperative_matrices(card, extensions);
  }

  card.first_free_bytes = card.free_bytes();

  // A queue without graphics holds up the desktop less.
  const auto families = list_of<VkQueueFamilyProperties>(vk().GetPhysicalDeviceQueueFamilyProperties, card.handle);
  const auto merit = [](const VkQueueFamilyProperties& family) {
    return (family.queueFlags & VK_QUEUE_COMPUTE_BIT) == 0 ? 0 : (family.queueFlags & VK_QUEUE_GRAPHICS_BIT) ? 1 : 2;
  };
  const auto family = std::ranges::max_element(families, {}, merit);
  if (family == families.end() || merit(*family) == 0) return "has no compute queue";
  card.queue_family = static_cast<uint32_t>(family - families.begin());

  VkPhysicalDeviceVulkan12Features optional{.sType = VK_STRUCTURE_TYPE_PHYSICAL_DEVICE_VULKAN_1_2_FEATURES};
  VkPhysicalDeviceFeatures2 features{.sType = VK_STRUCTURE_TYPE_PHYSICAL_DEVICE_FEATURES_2, .pNext = &optional};
  vk().GetPhysicalDeviceFeatures2(card.handle, &features);
  if (!optional.bufferDeviceAddress) return "has no buffer device addresses";
  if (!features.features.shaderInt64) return "has no 64-bit integers";
  if (limits.maxComputeSharedMemorySize < 32 * kKiB) return "has less than 32 KiB of shared memory";
  if (std::min(limits.maxComputeWorkGroupInvocations, limits.maxComputeWorkGroupSize[0]) < 256) {
    return "has fewer than 256 threads in a workgroup";
  }
  return {};
}

}  // namespace

uint64_t Card::free_bytes() const {
  VkPhysicalDeviceMemoryBudgetPropertiesEXT budget{.sType =
                                                       VK_STRUCTURE_TYPE_PHYSICAL_DEVICE_MEMORY_BUDGET_PROPERTIES_EXT};
  const bool has_budget = std::ranges::count(extensions, kBudgetExtension) > 0;
  VkPhysicalDeviceMemoryProperties2 now{.sType = VK_STRUCTURE_TYPE_PHYSICAL_DEVICE_MEMORY_PROPERTIES_2,
                                        .pNext = has_budget ? &budget : nullptr};
  vk().GetPhysicalDeviceMemoryProperties2(handle, &now);
  uint64_t mappable = 0;
  uint64_t most_local = 0;
  for (uint32_t i = 0; i < memory.memoryHeapCount; ++i) {
    const VkMemoryHeap& heap = memory.memoryHeaps[i];
    const uint64_t free = has_budget ? budget.heapBudget[i] - std::min(budget.heapBudget[i], budget.heapUsage[i])
                                     : heap.size - heap.size / 8;  // The desktop has some.
    if (can_be_mapped(memory, i)) mappable += free;
    if (heap.flags & VK_MEMORY_HEAP_DEVICE_LOCAL_BIT) most_local = std::max(most_local, free);
  }
  return shares_memory() ? mappable : most_local;
}

std::vector<Card> list_cards() {
  std::vector<Card> cards;
  for (VkPhysicalDevice handle : list_of<VkPhysicalDevice>(vk().EnumeratePhysicalDevices, vk().instance)) {
    VkPhysicalDeviceProperties properties;
    vk().GetPhysicalDeviceProperties(handle, &properties);
    Card card{.handle = handle,
              .number = static_cast<int>(cards.size()) + 1,
              .name = properties.deviceName,
              .type = properties.deviceType};
    card.lack = properties.apiVersion < VK_API_VERSION_1_2 ? "has a driver from before Vulkan 1.2"
                                                           : examine(card, properties.limits);
    card.cache_folder = cache_folder_of(card, properties);
    cards.push_back(std::move(card));
  }
  return cards;
}

Card choose_card() {
  const std::vector<Card> cards = list_cards();
  if (cards.empty()) fail(ErrorKind::device, "there is no Vulkan driver for any GPU of this machine");
  auto chosen = std::ranges::max_element(cards, {}, [](const Card& card) {
    return std::tuple(card.lack.empty(), !card.is_software(), !card.shares_memory(), card.first_free_bytes / kGiB);
  });
  if (const char* wanted = std::getenv("GEMLET_VULKAN_GPU"); wanted != nullptr && *wanted != '\0') {
    chosen = std::ranges::find(cards, wanted, [](const Card& card) { return std::to_string(card.number); });
    if (chosen == cards.end()) {
      fail(ErrorKind::usage, "GEMLET_VULKAN_GPU takes a number from 1 to {}, as `gemlet doctor` lists them",
           cards.size());
    }
  }
  if (!chosen->lack.empty()) fail(ErrorKind::device, "{} {}", chosen->name, chosen->lack);
  return *chosen;
}

}  // namespace gemlet::vulkan
