#pragma once

#include <concepts>
#include <deque>
#include <unordered_set>
#include <vector>

#include "backend/cuda/card.h"
#include "backend/cuda/kernels/kernel.h"

namespace gemlet::cuda {

// An op that waits to see whether the next one can be fused with it.
class HeldOp {
 public:
  virtual void issue() = 0;

 protected:
  ~HeldOp() = default;
};

// The launches of a back end, in order. They collect in a list until a result is needed. A list that keeps coming back,
// as that of a decoding step does, is replayed as a graph.
class Queue {
 public:
  static constexpr uint64_t kInboxBytes = 32 * kMiB;

  explicit Queue(Card card);

  const Card& card() const { return card_; }

  template <class Args>
  void launch(const Kernel<Args>& kernel, dim3 grid, const Args& args) {
    static_assert(std::is_trivially_copyable_v<Args>);
    const auto same_args = [](const void* a, const void* b) {
      if constexpr (std::equality_comparable<Args>) return *static_cast<const Args*>(a) == *static_cast<const Args*>(b);
      return false;
    };
    append({reinterpret_cast<const void*>(kernel.function), grid, kernel.threads, kernel.shared_bytes, same_args},
           &args, sizeof args);
  }

  // For kernels that give each warp one piece of work.
  template <class Args>
  void launch_warps(const Kernel<Args>& kernel, int warps, const Args& args) {
    launch(kernel, divide_up(warps, kernel.threads / kWarp), args);
  }

  // Before the first launch of a kernel that has a multiprocessor to itself, gives its L1 what shared memory it leaves.
  template <class Args>
  void prefer_l1(const Kernel<Args>& kernel) {
    configure(reinterpret_cast<const void*>(kernel.function), kernel.shared_bytes, cudaSharedmemCarveoutMaxL1);
  }

  // No later launch starts before all earlier ones have ended. See admit_successor.
  void fence();

  // One op at a time can be held back. It is issued before anything else happens, unless its owner takes it back.
  void hold(HeldOp& op);
  bool take_back(const HeldOp& op);
  bool is_holding() const { return held_ != nullptr; }
  void drop_held() { held_ = nullptr; }

  // Changes with every launch.
  uint64_t launch_count() const { return launch_count_; }

  // Pinned memory for the inputs of one launch, which must follow before the next call.
  uint8_t* inbox(uint64_t bytes);

  // Starts all launches so far, and returns their stream for others to add to.
  cudaStream_t flush();
  void synchronize();
  void settle() noexcept;  // The same, for destructors.

 private:
  struct Launch {
    const void* function;
    dim3 grid;
    int threads;
    int shared_bytes;
    bool (*same_args)(const void*, const void*);
    size_t args_at = 0;
    bool overlaps = false;
  };

  struct List {
    std::vector<Launch> launches;
    std::vector<uint8_t> args;

    bool operator==(const List& other) const;
  };

  struct RecentList {
    List list;
    uint64_t number;  // Among the long lists.
  };

  struct Graph {
    List list;
    std::unique_ptr<CUgraphExec_st, Destroy<cudaGraphExecDestroy>> executable;
  };

  void configure(const void* function, int shared_bytes, cudaSharedCarveout carveout);
  void append(Launch launch, const void* args, size_t args_bytes);
  void issue_held();
  void remember(const List& list);
  void capture(const List& list);
  static void start(const List& list, cudaStream_t stream);

  Card card_;
  Stream stream_ = make_stream();
  Stream capture_stream_ = make_stream();
  PinnedMemory inbox_;
  uint64_t inbox_used_ = 0;

  HeldOp* held_ = nullptr;
  bool fenced_ = true;
  uint64_t launch_count_ = 0;

  List list_;
  List started_;
  uint64_t long_lists_ = 0;
  std::deque<RecentList> recent_;  // Long lists that have come once, the latest first.
  bool is_idle_ = true;
  std::deque<Graph> graphs_;  // The last to be used is first.
  std::unordered_set<const void*> configured_;
};

}  // namespace gemlet::cuda
