#include "backend/select_backend.h"

#include <algorithm>
#include <filesystem>
#include <fstream>

#include "backend/cpu/cpu_backend.h"
#include "backend/cpu/instruction_sets.h"
#include "backend/cuda/cuda_backend.h"
#include "base/fail.h"
#include "base/units.h"

namespace gemlet {
namespace {

#ifdef GEMLET_CUDA
constexpr bool kHasCuda = true;
constexpr std::string_view kWhyNoCuda;
#else
constexpr bool kHasCuda = false;
constexpr std::string_view kWhyNoCuda =
#include "no_cuda_reason.inc"
    ;
#endif

std::unique_ptr<Backend> make_gpu_backend(const Options& options) {
  if constexpr (kHasCuda) return make_cuda_backend(options);
  fail(ErrorKind::device, "this build has no CUDA back end: {}", kWhyNoCuda);
}

// Only the owner of such a card needs to hear why it is not used. It may have no driver, or be Windows's, under WSL.
bool has_nvidia_card() {
  namespace fs = std::filesystem;
  std::error_code ignored;
  for (const fs::directory_entry& device : fs::directory_iterator("/sys/bus/pci/devices", ignored)) {
    std::string vendor;
    if (std::ifstream(device.path() / "vendor") >> vendor && vendor == "0x10de") return true;
  }
  return fs::exists("/dev/nvidiactl", ignored) || fs::exists("/usr/lib/wsl/lib/libcuda.so.1", ignored);
}

}  // namespace

std::unique_ptr<Backend> select_backend(const Options& options, std::vector<std::string>& notes) {
  // Whoever names an instruction set wants the CPU.
  if (options.device == Device::cuda || (options.device == Device::automatic && options.isa == "auto")) {
    try {
      return make_gpu_backend(options);
    } catch (const Error& error) {
      if (options.device == Device::cuda) fail(error.kind(), "cannot use --device cuda: {}", error.what());
      if (has_nvidia_card()) notes.push_back(fmt::format("running on the CPU, as {}", error.what()));
    }
  }
  return make_cpu_backend(options.isa, options.threads);
}

std::vector<BackendStatus> survey_backends(const Options& options) {
  std::vector<BackendStatus> all;
  try {
    const BackendTraits gpu = make_gpu_backend({})->traits();
    all.push_back(
        {"cuda", true, fmt::format("{}, {} free", gpu.kernels, format_bytes(gpu.free_device_bytes.value_or(0)))});
  } catch (const Error& error) {
    all.push_back({"cuda", false, error.what()});
  }
  const bool any_isa = options.isa == "auto";
  all.back().is_asked_for = options.device == Device::cuda || (options.device == Device::automatic && any_isa);

  const std::vector<const cpu::Kernels*> supported = cpu::supported_kernels();
  for (const std::string_view name : cpu::kernel_names()) {
    const bool is_usable = std::ranges::count(supported, name, &cpu::Kernels::name) > 0;
    all.push_back(
        {std::string(name), is_usable, is_usable ? "" : "the processor or this build lacks these instructions"});
    all.back().is_asked_for = options.device != Device::cuda && (any_isa || options.isa == name);
  }
  return all;
}

}  // namespace gemlet
