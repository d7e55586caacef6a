#pragma once

#include <string_view>
#include <vector>

#include "backend/cpu/kernels.h"

namespace gemlet::cpu {

// All but the first are simd/kernels.cpp, compiled with different flags.
// clang-format off
namespace plain { extern const Kernels kKernels; }
namespace avx2 { extern const Kernels kKernels; }
namespace avx_vnni { extern const Kernels kKernels; }
namespace avx512 { extern const Kernels kKernels; }
namespace avx512_vnni { extern const Kernels kKernels; }
namespace neon { extern const Kernels kKernels; }
namespace neon_dot { extern const Kernels kKernels; }
namespace neon_i8mm { extern const Kernels kKernels; }
// clang-format on

// The kernels that this processor can run, fastest first.
std::vector<const Kernels*> supported_kernels();

// Of all the kernels for this kind of processor, whether or not this one or this build has them; fastest first.
std::vector<std::string_view> kernel_names();

// By name, or the fastest for "auto". Throws if the processor cannot run them.
const Kernels& choose_kernels(std::string_view name);

}  // namespace gemlet::cpu
