#include "base/thread_pool.h"

#include <system_error>
#include <utility>

#include "base/fail.h"

namespace gemlet {
namespace {

// Spins for some tens of microseconds, then offers the core to other threads so many times. Returns whether `done`
// came true in that time.
template <class Done>
bool spin_until(const Done& done, int yields) {
  constexpr int kSpins = 1000;
  for (int i = 0; i < kSpins + yields; ++i) {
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

uint32_t next_of(uint64_t tasks) { return static_cast<uint32_t>(tasks); }
bool any_left(uint64_t tasks) { return next_of(tasks) < tasks >> 32; }

}  // namespace

template <class Condition>
void ThreadPool::Bell::wait(const Condition& holds) {
  if (spin_until(holds, yields.load(std::memory_order_relaxed))) return;
  std::unique_lock lock(mutex_);
  ++sleepers_;
  wake_.wait(lock, holds);
  --sleepers_;
}

void ThreadPool::Bell::ring() {
  if (sleepers_ == 0) return;
  { const std::lock_guard lock(mutex_); }  // A thread that has decided to sleep is then really waiting.
  wake_.notify_all();
}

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
  stopping_ = true;
  started_.ring();
  for (std::thread& helper : helpers_) helper.join();
}

void ThreadPool::run(int tasks, const void* closure, Call call) {
  closure_ = closure;
  call_ = call;
  unfinished_.store(tasks, std::memory_order_relaxed);
  const auto boundary = [&](uint64_t thread) { return thread * tasks / size_; };
  for (int thread = 0; thread < size_; ++thread) {
    runs_[thread].tasks.store(boundary(thread + 1) << 32 | boundary(thread), std::memory_order_release);
  }
  ++loops_;
  started_.ring();
  if (!take_tasks(0)) finished_.wait([&] { return unfinished_ == 0; });
  if (error_) std::rethrow_exception(std::exchange(error_, nullptr));
}

bool ThreadPool::take_tasks(int thread) {
  int done = 0;
  for (int i = 0; i < size_; ++i) {
    std::atomic<uint64_t>& tasks = runs_[(thread + i) % size_].tasks;
    while (any_left(tasks.load(std::memory_order_relaxed))) {
      const uint64_t claimed = tasks.fetch_add(1, std::memory_order_acquire);
      if (!any_left(claimed)) break;
      try {
        call_(closure_, static_cast<int>(next_of(claimed)), thread);
      } catch (...) {
        const std::lock_guard lock(error_mutex_);
        error_ = std::current_exception();
      }
      ++done;
    }
  }
  return done > 0 && (unfinished_ -= done) == 0;
}

void ThreadPool::help(int thread) {
  for (uint64_t seen = 0;;) {
    started_.wait([&] { return loops_ != seen || stopping_; });
    if (stopping_) return;
    seen = loops_;
    if (take_tasks(thread)) finished_.ring();
  }
}

}  // namespace gemlet
