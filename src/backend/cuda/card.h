#pragma once

#include <cuda_runtime_api.h>

#include <cstdint>
#include <memory>
#include <string>

namespace gemlet::cuda {

// Throws a `memory` or a `device` error unless the call succeeded.
void check(cudaError_t status);

// Other machines' ways, which the words in GEMLET_CUDA_IMITATE turn on so that one card can test them.
struct Imitations {
  bool no_pinning = false;  // "no-pinning": the driver refuses to pin weights.
  bool integrated = false;  // "integrated"
  int link_slowness = 1;    // "slow-link": streamed weights are sent so many times over.
};

// The first visible GPU.
struct Card {
  std::string name;
  int multiprocessors = 0;
  int shared_limit = 0;  // Bytes of dynamic shared memory that a block of ours may have.
  bool overlaps_launches = false;
  bool has_warpgroups = false;  // The kernels of hopper/ are built, and run on it.
  uint64_t free_bytes = 0;      // With the driver's context already in place.
  uint64_t total_bytes = 0;
  bool is_integrated = false;   // Its memory is the host's, as on DGX Spark and Jetson.
  bool drives_display = false;  // Or may: the driver limits how long a kernel can run.
  Imitations imitates;
};

// Throws a `device` error that says why there is no card that the kernels can run on.
Card open_card();

// Owners of the runtime's handles.
template <auto destroy>
struct Destroy {
  void operator()(auto* handle) const { destroy(handle); }
};
using Stream = std::unique_ptr<CUstream_st, Destroy<cudaStreamDestroy>>;
using Event = std::unique_ptr<CUevent_st, Destroy<cudaEventDestroy>>;
using PinnedMemory = std::unique_ptr<uint8_t, Destroy<cudaFreeHost>>;  // Host memory that kernels can reach too.

Stream make_stream();
Event make_event();
PinnedMemory make_pinned(uint64_t bytes);

}  // namespace gemlet::cuda
