#pragma once

#include <cstdint>
#include <span>
#include <string_view>

namespace gemlet::vulkan {

// One file of shaders/, as the build compiled it.
struct ShaderCode {
  std::string_view name;
  std::span<const uint32_t> spirv;
};

std::span<const ShaderCode> all_shaders();

}  // namespace gemlet::vulkan
