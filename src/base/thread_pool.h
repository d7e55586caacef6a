#pragma once

#include <atomic>
#include <condition_variable>
#include <exception>
#include <memory>
#include <mutex>
#include <thread>
#include <vector>

namespace gemlet {

// Runs short parallel loops, hundreds for each token, on the calling thread and its helpers.
//
// Each thread works through its own run of consecutive tasks, which keeps its memory reads in one stream, and then
// takes from the others' runs, so a slow core does less. A loop ends with its last task: nobody waits for a thread that
// has none. Every wait is a brief spin and then sleep, which frees a core for a thread that has lost its own in
// mid-task.
class ThreadPool {
 public:
  explicit ThreadPool(int threads);
  ThreadPool(const ThreadPool&) = delete;
  ThreadPool& operator=(const ThreadPool&) = delete;
  ~ThreadPool();

  int size() const { return size_; }

  // Makes the threads stay awake for a millisecond or two, for loops that take turns with a GPU.
  void expect_long_pauses() { started_.yields = finished_.yields = 20 * Bell::kUsualYields; }

  // Calls work(task, thread) for every task in [0, tasks) and waits for them all. If any throws, this throws its
  // exception once no task is running; the others may or may not have run.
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
    // The end in the high half and the next task in the low half. As one word, they are never from different loops.
    std::atomic<uint64_t> tasks = 0;
  };

  // Where threads wait for a condition on atomics. Whoever makes it true then rings, which is free if nobody sleeps.
  class Bell {
   public:
    template <class Condition>
    void wait(const Condition& holds);
    void ring();

    static constexpr int kUsualYields = 100;  // Each takes about a microsecond.
    std::atomic<int> yields = kUsualYields;

   private:
    std::atomic<int> sleepers_ = 0;
    std::mutex mutex_;
    std::condition_variable wake_;
  };

  void run(int tasks, const void* closure, Call call);
  bool take_tasks(int thread);  // True if this thread finished the loop.
  void help(int thread);
  void stop();

  int size_;
  std::vector<Run> runs_;

  // A helper reads the closure only once it has claimed a task, which keeps the loop from ending.
  alignas(128) std::atomic<uint64_t> loops_ = 0;
  const void* closure_ = nullptr;
  Call call_ = nullptr;
  std::atomic<bool> stopping_ = false;

  alignas(128) std::atomic<int> unfinished_ = 0;

  alignas(128) Bell started_;
  Bell finished_;
  std::vector<std::thread> helpers_;

  std::mutex error_mutex_;
  std::exception_ptr error_;  // Of the current loop.
};

}  // namespace gemlet
