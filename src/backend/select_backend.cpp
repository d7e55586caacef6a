#include "backend/select_backend.h"

#include <algorithm>
#include <filesystem>

#include "backend/cpu/cpu_backend.h"
#include "backend/cpu/instruction_sets.h"
#include "backend/cuda/cuda_backend.h"
#include "base/fail.h"
#include "base/units.h"

namespace gemlet {
namespace {

#ifdef GEMLET_CUDA
constexpr bool kHasCuda = true;
#else
constexpr bool kHasCuda = false;
#endif

std::unique_ptr<Backend> make_gpu_backend(const Options& options) {
  if constexpr (kHasCuda) return make_cuda_backend(options);
  fail(ErrorKind::device, "this build has no CUDA back end; install the CUDA toolkit and build with -DGEMLET_CUDA=ON");
}

// Whoever names an instruction set wants the CPU, and without CUDA in the build or the machine there is nothing to say.
bool might_expect_gpu(const Options& options) {
  std::error_code ignored;
  return options.isa == "auto" && (kHasCuda || std::filesystem::exists("/dev/nvidiactl", ignored));
}

}  // namespace

std::unique_ptr<Backend> select_backend(const Options& options, std::vector<std::string>& notes) {
  if (options.device == Device::cuda || (options.device == Device::automatic && might_expect_gpu(options))) {
    try {
      return make_gpu_backend(options);
    } catch (const Error& error) {
      if (options.device == Device::cuda) fail(error.kind(), "cannot use --device cuda: {}", error.what());
      notes.push_back(fmt::format("running on the CPU, as {}", error.what()));
    }
  }
  return make_cpu_backend(options.isa, options.threads);
}

std::vector<BackendStatus> survey_backends() {
  std::vector<BackendStatus> all;
  try {
    const BackendTraits gpu = make_gpu_backend({})->traits();
    all.push_back(
        {"cuda", true, fmt::format("{}, {} free", gpu.kernels, format_bytes(gpu.free_device_bytes.value_or(0)))});
  } catch (const Error& error) {
    all.push_back({"cuda", false, error.what()});
  }
  const std::vector<const cpu::Kernels*> supported = cpu::supported_kernels();
  for (const std::string_view name : cpu::kernel_names()) {
    const bool is_usable = std::ranges::count(supported, name, &cpu::Kernels::name) > 0;
    all.push_back(
        {std::string(name), is_usable, is_usable ? "" : "the processor or this build lacks these instructions"});
  }
  return all;
}

}  // namespace gemlet
