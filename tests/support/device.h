#pragma once

#include <string_view>

#include "gemlet/options.h"

namespace gemlet {

// As --device names a GPU. Anything else is the CPU.
inline Device device_named(std::string_view name) {
  return name == "cuda" ? Device::cuda : name == "vulkan" ? Device::vulkan : Device::cpu;
}

}  // namespace gemlet
