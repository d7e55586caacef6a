// What the host must know of the kernels for sm_90a.
#pragma once

#include "backend/cuda/kernels/kernel.h"

namespace gemlet::cuda {

constexpr int kWarpgroupThreads = 4 * kWarp;
constexpr int kMostStages = 8;
constexpr int kSwizzleAlignment = 1024;  // A kernel asks for so much more shared memory, to align what it uses.

}  // namespace gemlet::cuda
