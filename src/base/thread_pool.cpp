#include "base/thread_pool.h"

#include <system_error>

#include "base/fail.h"

namespace gemlet {
namespace {

// Spins for some tens of microseconds, then keeps offering the core to other threads for about a hundred more. Returns
// whether `done` came true in that time.
template <class Done>
bool spin_until(Done done) {
  constexpr int kSpins = 1000;
  constexpr int kYields = 100;
  for (int i = 0; i < kSpins + kYields; ++i) {
    if (done()) return true;
    if (i >= kSpins) std::this_thread::yield();
#if defined(__x86_64__)
    __builtin_ia32_pause();
#elif defined(__aarch64__)
    asm volatile("isb");
#endif
  }
  return false;
}

}  // namespace

ThreadPool::ThreadPool(int threads) : size_(threads), runs_(threads) {
  try {
    for (int thread = 1; thread < threads; ++thread) helpers_.emplace_back([this, thread] { help(thread); });
  } catch (const std::system_error& error) {
    stop();
    fail(ErrorKind::device, "cannot start {} threads: {}; lower --threads", threads, error.what());
  }
}

ThreadPool::~ThreadPool() { stop(); }

void ThreadPool::stop() {
  {
    const std::lock_guard lock(mutex_);
    stopping_ = true;
  }
  wake_.notify_all();
  for (std::thread& helper : helpers_) helper.join();
}

void ThreadPool::run(int tasks, const void* closure, Call call) {
  closure_ = closure;
  call_ = call;
  for (int64_t thread = 0; thread < size_; ++thread) {
    runs_[thread].next.store(static_cast<int>(tasks * thread / size_), std::memory_order_relaxed);
    runs_[thread].end = static_cast<int>(tasks * (thread + 1) / size_);
  }
  ++phase_;
  if (sleeping_ > 0) {
    { const std::lock_guard lock(mutex_); }  // A helper that has decided to sleep is then really waiting.
    wake_.notify_all();
  }
  take_tasks(0);
  ++phase_;
  while (!spin_until([&] { return helping_ == 0; })) {
  }
}

void ThreadPool::take_tasks(int thread) {
  for (int i = 0; i < size_; ++i) {
    Run& run = runs_[(thread + i) % size_];
    while (run.next.load(std::memory_order_relaxed) < run.end) {
      const int task = run.next.fetch_add(1, std::memory_order_relaxed);
      if (task < run.end) call_(closure_, task, thread);
    }
  }
}

void ThreadPool::help(int thread) {
  uint64_t finished = 0;
  uint64_t phase = 0;
  const auto called = [&] {
    phase = phase_;
    return (phase % 2 == 1 && phase != finished) || stopping_;
  };
  while (true) {
    if (!spin_until(called)) {
      std::unique_lock lock(mutex_);
      ++sleeping_;
      wake_.wait(lock, called);
      --sleeping_;
    }
    if (stopping_) return;
    ++helping_;
    if (phase_ == phase) take_tasks(thread);  // Otherwise the loop closed before this thread was counted.
    --helping_;
    finished = phase;
  }
}

}  // namespace gemlet
