#include "backend/cpu/instruction_sets.h"

#include <algorithm>
#include <array>
#include <string>

#if defined(__aarch64__) && defined(__linux__)
#include <sys/auxv.h>
#endif

#include "base/fail.h"

namespace gemlet::cpu {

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
#endif
  if (has_avx2) supported.push_back(&avx2::kKernels);
#elif defined(__aarch64__)
#ifdef __linux__
  const bool has_dot = (::getauxval(AT_HWCAP) & HWCAP_ASIMDDP) != 0;
#else
  const bool has_dot = true;  // Every Mac has it.
#endif
  if (has_dot) supported.push_back(&neon_dot::kKernels);
  supported.push_back(&neon::kKernels);
#endif
  supported.push_back(&plain::kKernels);
  return supported;
}

const Kernels& choose_kernels(std::string_view name) {
  std::string choices = "auto";
  for (const Kernels* kernels : supported_kernels()) {
    if (name == "auto" || name == kernels->name) return *kernels;
    choices += std::string(", ") + kernels->name;
  }
  constexpr std::array<std::string_view, 5> kKnown = {"avx2", "avx512", "avx512-vnni", "neon", "neon-dot"};
  if (std::ranges::count(kKnown, name) > 0) {
    fail(ErrorKind::device, "the {} kernels cannot run here; give --isa one of: {}", name, choices);
  }
  fail(ErrorKind::usage, "there is no instruction set '{}'; give --isa one of: {}", name, choices);
}

}  // namespace gemlet::cpu
