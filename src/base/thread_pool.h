#pragma once

#include <atomic>
#include <condition_variable>
#include <memory>
#include <mutex>
#include <thread>
#include <vector>

namespace gemlet {

// Runs short parallel loops, hundreds for each token, on the calling thread and its helpers.
//
// Each thread works through its own run of consecutive tasks, which keeps its memory reads in one stream, and then
// takes from the others' runs. A slow core therefore does less, and a thread that the system has put aside holds up no
// more than the task it is in. Idle helpers spin briefly and then sleep.
class ThreadPool {
 public:
  explicit ThreadPool(int threads);
  ThreadPool(const ThreadPool&) = delete;
  ThreadPool& operator=(const ThreadPool&) = delete;
  ~ThreadPool();

  int size() const { return size_; }

  // Calls work(task, thread) for every task in [0, tasks) and waits for them all. `work` must not throw.
  template <class Work>
  void for_each(int tasks, const Work& work) {
    if (tasks <= 1 || size_ == 1) {
      for (int task = 0; task < tasks; ++task) work(task, 0);
      return;
    }
    run(tasks, &work,
        [](const void* closure, int task, int thread) { (*static_cast<const Work*>(closure))(task, thread); });
  }

 private:
  using Call = void (*)(const void* closure, int task, int thread);

  struct alignas(128) Run {  // On its own cache lines.
    std::atomic<int> next = 0;
    int end = 0;
  };

  void run(int tasks, const void* closure, Call call);
  void take_tasks(int thread);
  void help(int thread);
  void stop();

  int size_;
  std::vector<Run> runs_;
  const void* closure_ = nullptr;
  Call call_ = nullptr;

  alignas(128) std::atomic<uint64_t> phase_ = 0;  // Odd while a loop is open to helpers.
  alignas(128) std::atomic<int> helping_ = 0;
  std::atomic<int> sleeping_ = 0;
  std::atomic<bool> stopping_ = false;
  std::mutex mutex_;
  std::condition_variable wake_;
  std::vector<std::thread> helpers_;
};

}  // namespace gemlet
