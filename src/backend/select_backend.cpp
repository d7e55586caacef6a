#include "backend/select_backend.h"

#include <filesystem>

#include "backend/cpu/cpu_backend.h"
#include "backend/cuda/cuda_backend.h"
#include "base/fail.h"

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

}  // namespace gemlet
