#include "backend/cpu/instruction_sets.h"

#include <algorithm>
#include <array>
#include <string>

#if defined(__x86_64__)
#include <cpuid.h>
#elif defined(__aarch64__) && defined(__APPLE__)
#include <sys/sysctl.h>
#elif defined(__aarch64__)
#include <asm/hwcap.h>
#include <sys/auxv.h>
#endif

#include "base/fail.h"

namespace gemlet::cpu {
namespace {

#if defined(__x86_64__)

// Clang before 19 cannot ask __builtin_cpu_supports for this.
[[maybe_unused]] bool has_avx_vnni() {
  unsigned features = 0;
  unsigned unused = 0;
  unsigned last_subleaf = 0;
  return __get_cpuid_count(7, 0, &last_subleaf, &unused, &unused, &unused) != 0 && last_subleaf >= 1 &&
         __get_cpuid_count(7, 1, &features, &unused, &unused, &unused) != 0 && (features & bit_AVXVNNI) != 0;
}

#elif defined(__aarch64__) && defined(__APPLE__)

bool has_dot() { return true; }  // Every Mac has it.

bool has_i8mm() {
  int has = 0;
  size_t size = sizeof has;
  return ::sysctlbyname("hw.optional.arm.FEAT_I8MM", &has, &size, nullptr, 0) == 0 && has != 0;
}

#elif defined(__aarch64__)

bool has_dot() { return (::getauxval(AT_HWCAP) & HWCAP_ASIMDDP) != 0; }
bool has_i8mm() { return (::getauxval(AT_HWCAP2) & HWCAP2_I8MM) != 0; }

#endif

}  // namespace

std::vector<const Kernels*> supported_kernels() {
  std::vector<const Kernels*> supported;
#if defined(__x86_64__)
  // Every processor with AVX2 and FMA also has F16C.
  const bool has_avx2 = __builtin_cpu_supports("avx2") && __builtin_cpu_supports("fma");
#ifdef GEMLET_AVX512
  const bool has_avx512 = has_avx2 && __builtin_cpu_supports("avx512f") && __builtin_cpu_supports("avx512bw") &&
                          __builtin_cpu_supports("avx512dq") && __builtin_cpu_supports("avx512vl");
  if (has_avx512 && __builtin_cpu_supports("avx512vnni")) supported.push_back(&avx512_vnni::kKernels);
  if (has_avx512) supported.push_back(&avx512::kKernels);
  if (has_avx2 && has_avx_vnni()) supported.push_back(&avx_vnni::kKernels);
#endif
  if (has_avx2) supported.push_back(&avx2::kKernels);
#elif defined(__aarch64__)
  if (has_dot() && has_i8mm()) supported.push_back(&neon_i8mm::kKernels);
  if (has_dot()) supported.push_back(&neon_dot::kKernels);
  supported.push_back(&neon::kKernels);
#endif
  supported.push_back(&plain::kKernels);
  return supported;
}

std::vector<std::string_view> kernel_names() {
#if defined(__x86_64__)
  return {"avx512-vnni", "avx512", "avx-vnni", "avx2", "plain"};
#elif defined(__aarch64__)
  return {"neon-i8mm", "neon-dot", "neon", "plain"};
#else
  return {"plain"};
#endif
}

const Kernels& choose_kernels(std::string_view name) {
  std::string choices = "auto";
  for (const Kernels* kernels : supported_kernels()) {
    if (name == "auto" || name == kernels->name) return *kernels;
    choices += std::string(", ") + kernels->name;
  }
  constexpr std::array<std::string_view, 7> kKnown = {"avx2", "avx-vnni", "avx512",   "avx512-vnni",
                                                      "neon", "neon-dot", "neon-i8mm"};
  if (std::ranges::count(kKnown, name) > 0) {
    fail(ErrorKind::device, "the {} kernels cannot run here; give --isa one of: {}", name, choices);
  }
  fail(ErrorKind::usage, "there is no instruction set '{}'; give --isa one of: {}", name, choices);
}

}  // namespace gemlet::cpu
