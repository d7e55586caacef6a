// Cooperative matrices are a GPU's matrix units. A build has them only if its glslc and headers know of them.
#pragma once

#include <functional>

#include "backend/vulkan/card.h"

namespace gemlet::vulkan {

// Sets the card's `matrices` and adds their extensions, if it has all that shaders/matrices needs.
void find_cooperative_matrices(Card& card, const std::vector<VkExtensionProperties>& extensions);

// Calls `create` with the chain of the features that the card's matrices need, or with null if it has none.
void with_cooperative_features(const Card& card, const std::function<void(void* features)>& create);

}  // namespace gemlet::vulkan
