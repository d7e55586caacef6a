#pragma once

#include <functional>
#include <memory>
#include <span>
#include <string>
#include <vector>

#include "backend/backend.h"

namespace gemlet {

namespace vulkan {
class Gpu;

// The portable kernels; or wherever they apply, those on integer dot products or on cooperative matrices.
enum class KernelSet { portable, dots, matrices };
}  // namespace vulkan

// Opens the best GPU that has a Vulkan driver. Throws a `device` error that says why there is none. One that the CPU
// imitates is taken only with `takes_any`. One that shares the host's memory gets a `memory` error unless `can_spare`,
// if given, agrees to the bytes that its driver would take.
vulkan::Gpu& open_vulkan_gpu(bool takes_any, const std::function<bool(uint64_t)>& can_spare = {});

// Each Vulkan device, for people, in the order of their numbers. Throws as the above does.
std::vector<std::string> list_vulkan_gpus();

// Throws a `device` error unless the GPU's kernels agree with the CPU's. Those for `formats` are checked now, and those
// for others when a weight is loaded. If a kernel has to give way to a plainer one, `notes` gets the reason.
// `memory` is as in Options.
std::unique_ptr<Backend> make_vulkan_backend(vulkan::Gpu& gpu, std::span<const WeightFormat> formats, uint64_t memory,
                                             std::vector<std::string>& notes);

// What the drivers that this process has opened may hold of its memory. A model that turns to the CPU leaves them that.
uint64_t vulkan_driver_bytes();

// For checking the kernels. Throws a `device` error if the GPU lacks what they need.
std::unique_ptr<Backend> make_unchecked_vulkan_backend(vulkan::Gpu& gpu, vulkan::KernelSet kernels);

}  // namespace gemlet
