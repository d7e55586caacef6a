#include "backend/cuda/card.h"

#include <algorithm>
#include <cstdlib>
#include <cstring>

#include "backend/cuda/hopper/warpgroup_product.h"
#include "backend/cuda/kernels/rows.h"
#include "base/fail.h"
#include "base/units.h"

namespace gemlet::cuda {
namespace {

constexpr int kOldestMajor = 8;
constexpr int kStaticSharedBytes = 2048;      // The most that a kernel declares beside its dynamic shared memory.
constexpr int kLeastSharedBytes = 99 * 1024;  // For a block, on sm_86, sm_89 and sm_120. Every kernel must fit.

void check_driver() {
  int driver = 0;
  check(cudaDriverGetVersion(&driver));
  if (driver == 0) fail(ErrorKind::device, "there is no NVIDIA driver on this machine");
  if (driver / 1000 < CUDART_VERSION / 1000) {
    fail(ErrorKind::device, "the NVIDIA driver supports CUDA {}.{}, but this build needs {}.0; update the driver",
         driver / 1000, driver % 1000 / 10, CUDART_VERSION / 1000);
  }
}

// With GEMLET_CUDA_SMALL_SHARED=1 a large card runs the launches of a small one, so that it can test them.
int block_shared_bytes(const cudaDeviceProp& properties) {
  const char* small = std::getenv("GEMLET_CUDA_SMALL_SHARED");
  const int bytes = static_cast<int>(properties.sharedMemPerBlockOptin);
  return small && std::string_view(small) == "1" ? std::min(bytes, kLeastSharedBytes) : bytes;
}

bool has_warpgroups(const cudaDeviceProp& properties) {
  const auto* function =
      reinterpret_cast<const void*>(warpgroup_product_kernel(kLayouts[0], kWarpgroupRows[0]).function);
  if (!function || properties.major != 9 || block_shared_bytes(properties) <= kLeastSharedBytes) return false;
  cudaFuncAttributes kernel{};
  cudaFuncGetAttributes(&kernel, function);
  return cudaGetLastError() == cudaSuccess;
}

Imitations find_imitations() {
  constexpr int kSlowness = 5;  // PCIe 5 with 16 lanes is then a little slower than PCIe 4 with 8.
  const char* variable = std::getenv("GEMLET_CUDA_IMITATE");
  const auto has = [&](const char* word) { return variable != nullptr && std::strstr(variable, word) != nullptr; };
  return {has("no-pinning"), has("integrated"), has("slow-link") ? kSlowness : 1};
}

}  // namespace

void check(cudaError_t status) {
  if (status == cudaSuccess) return;
  cudaGetLastError();  // Or the next call would report it again.
  if (status == cudaErrorMemoryAllocation) {
    fail(ErrorKind::memory, "the GPU ran out of memory; close other programs that use it, or lower --gpu-memory");
  }
  fail(ErrorKind::device, "the GPU failed: {} ({})", cudaGetErrorString(status), cudaGetErrorName(status));
}

Card open_card() {
  check_driver();
  int count = 0;
  if (const cudaError_t status = cudaGetDeviceCount(&count); status != cudaSuccess) {
    fail(ErrorKind::device, "the NVIDIA driver offers no GPU ({}); check nvidia-smi and CUDA_VISIBLE_DEVICES",
         cudaGetErrorString(status));
  }
  cudaDeviceProp properties{};
  check(cudaGetDeviceProperties(&properties, 0));
  const std::string name = properties.name;
  if (properties.major < kOldestMajor) {
    fail(ErrorKind::device, "the {} has compute capability {}.{}, but gemlet needs {}.0 or more", name,
         properties.major, properties.minor, kOldestMajor);
  }

  size_t free = 0;
  size_t total = 0;
  if (const cudaError_t status = cudaMemGetInfo(&free, &total); status != cudaSuccess) {
    fail(ErrorKind::device, "the {} cannot be used ({}); close other programs that use it", name,
         cudaGetErrorString(status));
  }
  cudaFuncAttributes kernel{};
  if (cudaFuncGetAttributes(&kernel, reinterpret_cast<const void*>(copy_kernel().function)) != cudaSuccess) {
    fail(ErrorKind::device, "this build has no kernels for the {}; rebuild with -DCMAKE_CUDA_ARCHITECTURES={}{}", name,
         properties.major, properties.minor);
  }
  int has_time_limit = 0;
  check(cudaDeviceGetAttribute(&has_time_limit, cudaDevAttrKernelExecTimeout, 0));
  const Imitations imitates = find_imitations();
  return {.name = name,
          .multiprocessors = properties.multiProcessorCount,
          .shared_limit = block_shared_bytes(properties) - kStaticSharedBytes,
          .overlaps_launches = kernel.ptxVersion >= 90,  // Code for older cards would not wait for its inputs.
          .has_warpgroups = has_warpgroups(properties),
          .free_bytes = free,
          .total_bytes = total,
          .is_integrated = properties.integrated != 0 || imitates.integrated,
          .drives_display = has_time_limit != 0,
          .imitates = imitates};
}

Stream make_stream() {
  cudaStream_t stream = nullptr;
  check(cudaStreamCreateWithFlags(&stream, cudaStreamNonBlocking));
  return Stream(stream);
}

Event make_event() {
  cudaEvent_t event = nullptr;
  check(cudaEventCreateWithFlags(&event, cudaEventDisableTiming));
  return Event(event);
}

PinnedMemory make_pinned(uint64_t bytes) {
  void* data = nullptr;
  if (const cudaError_t status = cudaMallocHost(&data, bytes); status != cudaSuccess) {
    cudaGetLastError();
    fail(ErrorKind::memory,
         "cannot pin the {} of host memory that the GPU needs ({}); close other programs that use it",
         format_bytes(bytes), cudaGetErrorString(status));
  }
  return PinnedMemory(static_cast<uint8_t*>(data));
}

}  // namespace gemlet::cuda
