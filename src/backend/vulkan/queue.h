#pragma once

#include <exception>
#include <functional>
#include <span>
#include <utility>

#include "backend/vulkan/gpu.h"
#include "base/numbers.h"

namespace gemlet::vulkan {

// Every driver takes this many workgroups in each dimension.
constexpr int kMostGroups = 65535;

struct Groups {
  int x = 1;
  int y = 1;
  int z = 1;
};

// The commands of a back end, in order. Each waits for those before it, unless it is said to overlap them. They go to
// the GPU in short batches, so that it works while the host records, and so that no batch outlasts a desktop's
// watchdog.
//
// Once a batch has failed, its commands are lost, so every later call throws the same error.
class Queue {
 public:
  static constexpr int kBatches = 8;

  // Each batch has `staging_bytes` for what goes to and from the host.
  Queue(Gpu& gpu, uint64_t staging_bytes);
  Queue(const Queue&) = delete;
  Queue& operator=(const Queue&) = delete;
  ~Queue() { drain(); }

  Gpu& gpu() const { return gpu_; }

  // About a tenth of a second's work for a slow device of its kind. Watchdogs allow two seconds or more.
  double batch_flops() const { return gpu_.card().is_software() ? 3e7 : gpu_.card().shares_memory() ? 3e10 : 2e11; }

  // So many operations on cooperative matrices count as one.
  static constexpr double kMatrixSpeedup = 6;

  template <class Args>
  void dispatch(const Kernel& kernel, Groups groups, const Args& args, double flops = 0) {
    static_assert(std::is_trivially_copyable_v<Args> && sizeof args <= Pipelines::kMostArgumentBytes);
    dispatch_bytes(kernel, groups, std::as_bytes(std::span(&args, 1)), flops);
  }

  // The same, but it is recorded only when another command or a flush comes. Until then `drop_held` can take it back,
  // and returns whether it did.
  template <class Args>
  void hold(const Kernel& kernel, Groups groups, const Args& args) {
    record_held();
    held_ = [this, kernel, groups, args] { dispatch(kernel, groups, args); };
  }
  bool drop_held() { return std::exchange(held_, nullptr) != nullptr; }

  // The next command shares no memory that it writes or that they write with those since the last wait.
  void overlap_next() { overlaps_ = true; }
  uint64_t command_count() const { return command_count_ + (held_ ? 1 : 0); }

  // Memory to fill before the next call, which then goes to `destination`. It has at most `staging_bytes`.
  std::span<uint8_t> stage(Address destination, uint64_t bytes);

  void write(Address destination, const void* host, uint64_t bytes);
  void read(void* host, Address source, uint64_t bytes);
  void copy(Address destination, Address source, uint64_t bytes);

  void flush();
  void synchronize();
  void drain();  // For destructors: it leaves a failure to the next call.

 private:
  struct Batch {
    VkCommandBuffer commands = VK_NULL_HANDLE;
    Owned<VkFence, &Api::DestroyFence> fence;
    bool is_running = false;
  };

  struct Contents {
    uint64_t commands = 0;
    double flops = 0;
    uint64_t staged_bytes = 0;
  };

  void dispatch_bytes(const Kernel& kernel, Groups groups, std::span<const std::byte> args, double flops);

  // Makes room in the current batch for one more command, and returns where in `staging_` its bytes go.
  uint64_t begin_command(double flops = 0, uint64_t staged_bytes = 0);
  void record_held();
  void record_copy(Gpu::Place to, Gpu::Place from, uint64_t bytes) const;
  void record_barrier(VkPipelineStageFlags stages, VkAccessFlags accesses) const;
  void poll(const Batch& batch) const;
  void await(Batch& batch);

  template <class Work>
  void remember_failure(const Work& work);

  Gpu& gpu_;
  uint64_t staging_bytes_;
  Allocation staging_;
  Owned<VkCommandPool, &Api::DestroyCommandPool> pool_;
  std::array<Batch, kBatches> batches_;
  int current_ = 0;
  Contents contents_;  // Of the current batch.
  bool overlaps_ = false;
  std::function<void()> held_;
  uint64_t command_count_ = 0;
  uint64_t idle_at_ = 0;  // That count when the GPU was last waited for.
  std::exception_ptr failure_;
};

}  // namespace gemlet::vulkan
