#pragma once

#include <algorithm>

#include "backend/cpu/kernels.h"
#include "base/numbers.h"
#include "base/thread_pool.h"
#include "os/pages.h"

namespace gemlet::cpu {

// Memory for an op's temporaries. It grows to the largest need so far, and so soon stops allocating.
class Workspace {
 public:
  // The contents do not survive the call.
  template <class T>
  T* reserve(size_t count) {
    if (count * sizeof(T) > pages_.size()) {
      pages_ = {};
      pages_ = Pages(count * sizeof(T));
    }
    return reinterpret_cast<T*>(pages_.data());
  }

  void discard() { pages_ = {}; }

 private:
  Pages pages_;
};

// What every op of the CPU back end works with: the kernels, the threads, and some memory for each thread.
class Workers {
 public:
  // Enough for a row of the widest matrix that a checkpoint may have, and for any kernel.
  static constexpr size_t kThreadScratchBytes = 8 * kMiB;

  Workers(const Kernels& chosen, int threads)
      : kernels(chosen), pool(threads), scratch_(kThreadScratchBytes * threads) {}

  template <class T>
  T* scratch(int thread) const {
    return reinterpret_cast<T*>(scratch_.data() + kThreadScratchBytes * thread);
  }

  // Calls work(row, thread) for each row of about `cols` values, and leaves the other threads alone if that is little.
  template <class Work>
  void for_each_row(int rows, int cols, const Work& work) {
    constexpr int kValuesPerTask = 16384;
    const int rows_per_task = divide_up(kValuesPerTask, std::max(cols, 1));
    pool.for_each(divide_up(rows, rows_per_task), [&](int task, int thread) {
      for (int row = task * rows_per_task; row < std::min(rows, (task + 1) * rows_per_task); ++row) work(row, thread);
    });
  }

  const Kernels& kernels;
  ThreadPool pool;

 private:
  Pages scratch_;
};

}  // namespace gemlet::cpu
