#pragma once

#include <filesystem>
#include <optional>
#include <string>

#include "backend/vulkan/api.h"

namespace gemlet::vulkan {

// The cooperative matrices that our shaders use on a card: their rows and columns, and the threads that share one.
struct MatrixShape {
  int side = 0;
  int lanes = 0;
};

// A physical device, as its driver describes it.
struct Card {
  VkPhysicalDevice handle = VK_NULL_HANDLE;
  int number = 0;  // From 1, in the loader's order.
  std::string name;
  std::string driver;
  std::string lack;  // Why our shaders cannot run on it; empty if they can.
  VkPhysicalDeviceType type = VK_PHYSICAL_DEVICE_TYPE_OTHER;
  uint32_t queue_family = 0;
  uint64_t largest_buffer = 0;
  std::vector<const char*> extensions;  // Those that we enable.
  std::optional<MatrixShape> matrices;
  bool has_dots = false;       // Integer dot products of four bytes.
  bool has_fast_dots = false;  // An instruction does them.
  VkPhysicalDeviceMemoryProperties memory{};
  uint64_t first_free_bytes = 0;  // When it was listed.

  // For what is remembered of this device, with this driver and these shaders.
  std::filesystem::path cache_folder;

  bool is_software() const { return type == VK_PHYSICAL_DEVICE_TYPE_CPU; }
  bool has_fast_matrices() const { return matrices && !is_software(); }
  bool shares_memory() const { return is_software() || type == VK_PHYSICAL_DEVICE_TYPE_INTEGRATED_GPU; }

  // Of its own memory; or if it shares the host's, how much more of that it can reach.
  uint64_t free_bytes() const;
};

std::vector<Card> list_cards();

// The one that GEMLET_VULKAN_GPU numbers, or else the most capable. Throws a `device` error that says why there is
// none.
Card choose_card();

}  // namespace gemlet::vulkan
