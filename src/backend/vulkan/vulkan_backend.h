#pragma once

#include <memory>
#include <span>
#include <string>
#include <vector>

#include "backend/backend.h"

namespace gemlet {

namespace vulkan {
class Gpu;
}

// Opens the best GPU that has a Vulkan driver. Throws a `device` error that says why there is none. One that shares the
// host's memory may well be slower than the CPU, and is taken only with `takes_any`.
vulkan::Gpu& open_vulkan_gpu(bool takes_any);

// Each Vulkan device, for people, in the order of their numbers. Throws as the above does.
std::vector<std::string> list_vulkan_gpus();

// Throws a `device` error unless the GPU's kernels agree with the CPU's. Those for `formats` are checked now, and those
// for others when a weight is loaded. If a kernel has to give way to a plainer one, `notes` gets the reason.
std::unique_ptr<Backend> make_vulkan_backend(vulkan::Gpu& gpu, std::span<const WeightFormat> formats,
                                             std::vector<std::string>& notes);

// What the drivers that this process has opened may hold of its memory. A model that turns to the CPU leaves them that.
uint64_t vulkan_driver_bytes();

// For checking the kernels: the portable ones, or wherever they apply, those on cooperative matrices.
std::unique_ptr<Backend> make_unchecked_vulkan_backend(vulkan::Gpu& gpu, bool uses_matrices);

}  // namespace gemlet
