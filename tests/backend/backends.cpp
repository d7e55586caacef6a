#include "backend/backends.h"

#include "backend/cpu/cpu_backend.h"
#include "backend/cpu/instruction_sets.h"
#include "backend/select_backend.h"
#include "backend/vulkan/vulkan_backend.h"

namespace gemlet {

#ifdef GEMLET_EMULATED_AVX512
// clang-format off
namespace cpu::emulated_avx_vnni { extern const Kernels kKernels; }
namespace cpu::emulated_avx512 { extern const Kernels kKernels; }
namespace cpu::emulated_avx512_vnni { extern const Kernels kKernels; }
// clang-format on
#endif

namespace {

// Rounding 32 or 64 normal inputs to int8 costs 0.5 to 0.6%, and a 16-bit cache 0.03% of each key and value.
BackendCase simd(std::string name, std::function<std::unique_ptr<Backend>(int)> make) {
  return {std::move(name), std::move(make), 0.01, 2e-5, 2e-3};
}

BackendCase native(const std::string& name, const char* isa) {
  return simd(name, [isa](int threads) { return make_cpu_backend(isa, threads); });
}

[[maybe_unused]] BackendCase emulated(const std::string& name, const cpu::Kernels& kernels) {
  return simd(name, [&kernels](int threads) {
    cpu::choose_kernels("avx2");  // The emulation is built on it.
    return make_cpu_backend(kernels, threads);
  });
}

// bfloat16 costs 0.17% of each input, and of each weight in a long product.
BackendCase cuda() {
  const auto make = [](int threads) {
    std::vector<std::string> notes;
    return select_backend({.device = Device::cuda, .threads = threads}, notes);
  };
  return {"cuda", make, 0.004, 2e-5, 2e-3, 0.004};
}

// Unchecked, as a kernel that failed its check would give way to another, and so pass.
[[maybe_unused]] auto unchecked_vulkan(vulkan::KernelSet kernels) {
  return [kernels](int /*threads*/) {
    return make_unchecked_vulkan_backend(open_vulkan_gpu(/*takes_any=*/true), kernels);
  };
}

}  // namespace

const std::vector<BackendCase>& backend_cases() {
  static const std::vector<BackendCase> cases = {
    {"plain", [](int threads) { return make_cpu_backend("plain", threads); }, 2e-5, 2e-5, 2e-5},
#if defined(__x86_64__)
    native("avx2", "avx2"),
    native("avx_vnni", "avx-vnni"),
    native("avx512", "avx512"),
    native("avx512_vnni", "avx512-vnni"),
#elif defined(__aarch64__)
    native("neon", "neon"),
    native("neon_dot", "neon-dot"),
    native("neon_i8mm", "neon-i8mm"),
#endif
#ifdef GEMLET_EMULATED_AVX512
    emulated("emulated_avx_vnni", cpu::emulated_avx_vnni::kKernels),
    emulated("emulated_avx512", cpu::emulated_avx512::kKernels),
    emulated("emulated_avx512_vnni", cpu::emulated_avx512_vnni::kKernels),
#endif
#ifdef GEMLET_VULKAN
    {"vulkan", unchecked_vulkan(vulkan::KernelSet::portable), 2e-5, 2e-5, 2e-3},
    // Rounding 32 normal inputs to int16 costs 0.002%, and float16 costs 0.02 to 0.05% of each value.
    {"vulkan_dots", unchecked_vulkan(vulkan::KernelSet::dots), 4e-5, 2e-5, 2e-3},
    {"vulkan_matrices", unchecked_vulkan(vulkan::KernelSet::matrices), 1e-3, 2e-5, 2e-3, 1e-3},
#endif
    cuda(),
  };
  return cases;
}

}  // namespace gemlet
