#include "backend/select_backend.h"

#include <algorithm>
#include <cstdlib>
#include <filesystem>
#include <fstream>

#include "backend/cpu/cpu_backend.h"
#include "backend/cpu/instruction_sets.h"
#include "backend/cuda/cuda_backend.h"
#include "backend/vulkan/vulkan_backend.h"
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

std::unique_ptr<Backend> make_nvidia_backend(const Options& options, std::vector<std::string>& notes) {
  if constexpr (kHasCuda) {
    std::unique_ptr<Backend> backend = make_cuda_backend(options);
    if (std::string note = cuda_library_note(); !note.empty()) notes.push_back(std::move(note));
    return backend;
  }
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

// Whoever names an instruction set wants the CPU.
bool allows(const Options& options, Device gpu) {
  return options.device == gpu || (options.device == Device::automatic && options.isa == "auto");
}

// Opening Vulkan loads every driver that is installed, which costs a machine without a card time and memory for
// nothing.
bool may_have_card() {
#ifdef __APPLE__
  return true;
#else
  for (const char* node : {"/dev/dri/renderD128", "/dev/dri/renderD129", "/dev/nvidiactl", "/dev/dxg"}) {
    if (std::error_code ignored; std::filesystem::exists(node, ignored)) return true;
  }
  return std::getenv("GEMLET_VULKAN_GPU") != nullptr;
#endif
}

vulkan::Gpu& find_vulkan_gpu(const Options& options, const std::function<bool(uint64_t)>& can_spare = {}) {
  const bool is_named = options.device == Device::vulkan;
  if (!is_named && std::getenv("CUDA_VISIBLE_DEVICES") != nullptr) {
    fail(ErrorKind::device, "CUDA_VISIBLE_DEVICES is set, and Vulkan would not heed it");
  }
  if (!is_named && !may_have_card())
    fail(ErrorKind::device, "this machine shows no GPU; --device vulkan looks further");
  return open_vulkan_gpu(/*takes_any=*/is_named, is_named ? nullptr : can_spare);
}

std::string describe_gpu(const BackendTraits& gpu) {
  return gpu.free_device_bytes ? fmt::format("{}, {} free", gpu.kernels, format_bytes(*gpu.free_device_bytes))
                               : gpu.kernels + ", which shares the host's memory";
}

BackendStatus survey_cuda(const Options& options) {
  try {
    std::vector<std::string> notes;
    const std::string card = describe_gpu(make_nvidia_backend({}, notes)->traits());
    return {"cuda", true, notes.empty() ? card : card + "; " + notes.front(), allows(options, Device::cuda)};
  } catch (const Error& error) {
    return {"cuda", false, error.what()};
  }
}

// A driver may crash whoever opens it, so it is left alone if the flags rule it out.
BackendStatus survey_vulkan(const Options& options) {
  BackendStatus status{"vulkan", false, "the flags ask for another", allows(options, Device::vulkan)};
  if (!status.is_asked_for) return status;
  try {
    if (options.device == Device::vulkan || may_have_card()) status.gpus = list_vulkan_gpus();
    std::vector<std::string> notes;
    const WeightFormat usual{Encoding::q4_0};
    const auto backend = make_vulkan_backend(find_vulkan_gpu(options), {&usual, 1}, options.memory, notes);
    status.detail = describe_gpu(backend->traits()) + "; " + (notes.empty() ? "it passed its checks" : notes.front());
    status.is_usable = true;
  } catch (const Error& error) {
    status.detail = error.what();
  }
  return status;
}

}  // namespace

std::unique_ptr<Backend> select_backend(const Options& options, std::vector<std::string>& notes,
                                        std::span<const WeightFormat> formats,
                                        const std::function<bool(uint64_t)>& can_spare) {
  std::vector<std::string> reasons;  // Why a GPU that is there goes unused.
  const auto with_reasons = [&](std::unique_ptr<Backend> backend, std::string_view place) {
    for (const std::string& reason : reasons) notes.push_back(fmt::format("running on {}, as {}", place, reason));
    return backend;
  };
  if (allows(options, Device::cuda)) {
    try {
      return make_nvidia_backend(options, notes);
    } catch (const Error& error) {
      if (options.device == Device::cuda) fail(error.kind(), "cannot use --device cuda: {}", error.what());
      if (has_nvidia_card()) reasons.emplace_back(error.what());
    }
  }
  if (allows(options, Device::vulkan)) {
    vulkan::Gpu* gpu = nullptr;
    try {
      gpu = &find_vulkan_gpu(options, can_spare);
      return with_reasons(make_vulkan_backend(*gpu, formats, options.memory, notes), "Vulkan");
    } catch (const Error& error) {
      if (options.device == Device::vulkan) fail(error.kind(), "cannot use --device vulkan: {}", error.what());
      if (gpu != nullptr || error.kind() != ErrorKind::device) reasons.emplace_back(error.what());
    }
  }
  if (options.device == Device::cpu) return make_cpu_backend(options.isa, options.threads);
  return with_reasons(fall_back_to_cpu(options), "the CPU");
}

std::unique_ptr<Backend> fall_back_to_cpu(const Options& options) {
  return make_cpu_backend(options.isa, options.threads, vulkan_driver_bytes());
}

std::vector<BackendStatus> survey_backends(const Options& options) {
  std::vector<BackendStatus> all = {survey_cuda(options), survey_vulkan(options)};
  const bool allows_cpu = options.device == Device::automatic || options.device == Device::cpu;
  const std::vector<const cpu::Kernels*> supported = cpu::supported_kernels();
  for (const std::string_view name : cpu::kernel_names()) {
    const bool is_usable = std::ranges::count(supported, name, &cpu::Kernels::name) > 0;
    all.push_back(
        {std::string(name), is_usable, is_usable ? "" : "the processor or this build lacks these instructions"});
    all.back().is_asked_for = allows_cpu && (options.isa == "auto" || options.isa == name);
  }
  return all;
}

}  // namespace gemlet
