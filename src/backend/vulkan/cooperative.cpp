#include "backend/vulkan/cooperative.h"

#include <algorithm>

#include "base/numbers.h"

namespace gemlet::vulkan {

#ifdef GEMLET_COOPERATIVE_MATRICES
namespace {

struct Features {
  Features() = default;
  Features(const Features&) = delete;
  Features& operator=(const Features&) = delete;

  VkPhysicalDeviceSubgroupSizeControlFeatures sizes{VK_STRUCTURE_TYPE_PHYSICAL_DEVICE_SUBGROUP_SIZE_CONTROL_FEATURES,
                                                    nullptr, VK_TRUE, VK_TRUE};
  VkPhysicalDeviceCooperativeMatrixFeaturesKHR matrices{
      VK_STRUCTURE_TYPE_PHYSICAL_DEVICE_COOPERATIVE_MATRIX_FEATURES_KHR, &sizes, VK_TRUE};
};

bool has_features(const Card& card) {
  Features own;
  VkPhysicalDeviceVulkan12Features optional{VK_STRUCTURE_TYPE_PHYSICAL_DEVICE_VULKAN_1_2_FEATURES, &own.matrices};
  VkPhysicalDeviceFeatures2 features{VK_STRUCTURE_TYPE_PHYSICAL_DEVICE_FEATURES_2, &optional};
  vk().GetPhysicalDeviceFeatures2(card.handle, &features);
  return own.matrices.cooperativeMatrix && own.sizes.subgroupSizeControl && own.sizes.computeFullSubgroups &&
         optional.shaderFloat16 && optional.vulkanMemoryModel;
}

bool has_side(const Card& card, uint32_t side) {
  const auto list = reinterpret_cast<PFN_vkGetPhysicalDeviceCooperativeMatrixPropertiesKHR>(
      vk().find(vk().instance, "vkGetPhysicalDeviceCooperativeMatrixPropertiesKHR"));
  uint32_t count = 0;
  if (list == nullptr || list(card.handle, &count, nullptr) != VK_SUCCESS) return false;
  std::vector<VkCooperativeMatrixPropertiesKHR> kinds(count, {VK_STRUCTURE_TYPE_COOPERATIVE_MATRIX_PROPERTIES_KHR});
  list(card.handle, &count, kinds.data());
  return std::ranges::any_of(kinds, [side](const VkCooperativeMatrixPropertiesKHR& kind) {
    return kind.MSize == side && kind.NSize == side && kind.KSize == side && kind.scope == VK_SCOPE_SUBGROUP_KHR &&
           kind.AType == VK_COMPONENT_TYPE_FLOAT16_KHR && kind.BType == kind.AType &&
           kind.CType == VK_COMPONENT_TYPE_FLOAT32_KHR && kind.ResultType == kind.CType;
  });
}

bool has_room(const Card& card, uint32_t side, uint32_t lanes) {
  VkPhysicalDeviceSubgroupSizeControlProperties sizes{
      VK_STRUCTURE_TYPE_PHYSICAL_DEVICE_SUBGROUP_SIZE_CONTROL_PROPERTIES};
  VkPhysicalDeviceSubgroupProperties subgroups{VK_STRUCTURE_TYPE_PHYSICAL_DEVICE_SUBGROUP_PROPERTIES, &sizes};
  VkPhysicalDeviceProperties2 properties{VK_STRUCTURE_TYPE_PHYSICAL_DEVICE_PROPERTIES_2, &subgroups};
  vk().GetPhysicalDeviceProperties2(card.handle, &properties);
  return sizes.minSubgroupSize <= lanes && lanes <= sizes.maxSubgroupSize &&
         (sizes.requiredSubgroupSizeStages & VK_SHADER_STAGE_COMPUTE_BIT) != 0 &&
         (subgroups.supportedOperations & VK_SUBGROUP_FEATURE_SHUFFLE_BIT) != 0 &&
         properties.properties.limits.maxComputeSharedMemorySize >= 3 * kKiB * side;
}

}  // namespace

void find_cooperative_matrices(Card& card, const std::vector<VkExtensionProperties>& extensions) {
  const std::array needed = {VK_KHR_COOPERATIVE_MATRIX_EXTENSION_NAME, VK_EXT_SUBGROUP_SIZE_CONTROL_EXTENSION_NAME};
  const auto is_there = [&](const char* name) { return has_extension(extensions, name); };
  if (!std::ranges::all_of(needed, is_there) || !has_features(card)) return;
  // The first is NVIDIA's and AMD's, and the second lets lavapipe test the same shaders.
  for (const MatrixShape shape : {MatrixShape{16, 32}, MatrixShape{8, 8}}) {
    if (!has_side(card, shape.side) || !has_room(card, shape.side, shape.lanes)) continue;
    card.matrices = shape;
    card.extensions.insert(card.extensions.end(), needed.begin(), needed.end());
    return;
  }
}

void with_cooperative_features(const Card& card, const std::function<void(void*)>& create) {
  Features own;
  create(card.matrices ? &own.matrices : nullptr);
}
#else
void find_cooperative_matrices(Card& /*card*/, const std::vector<VkExtensionProperties>& /*extensions*/) {}
void with_cooperative_features(const Card& /*card*/, const std::function<void(void*)>& create) { create(nullptr); }
#endif

}  // namespace gemlet::vulkan
