// Few drivers can be tested by us, so each has to show that its kernels agree with the CPU's. A verdict is kept in the
// card's cache folder, and so holds until the driver or the shaders change.
#pragma once

#include <string>

#include "backend/vulkan/gpu.h"
#include "base/weight_format.h"

namespace gemlet::vulkan {

// These throw a `device` error if a kernel is wrong and no other can do its work.

void check_common_ops(Gpu& gpu);

// If only the format's short product is wrong, returns a note that says so.
std::string check_format(Gpu& gpu, const WeightFormat& format);

}  // namespace gemlet::vulkan
