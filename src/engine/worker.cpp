#include "engine/worker.h"

#include "base/fail.h"

namespace gemlet {
namespace {

// Two engines that wait for the same memory wake each other, so a retry never comes at once.
constexpr std::chrono::milliseconds kSoonestRetry(1);
constexpr std::chrono::milliseconds kLatestRetry(20);

}  // namespace

Worker::Worker(std::function<Next()> work) : work_(std::move(work)) {
  try {
    thread_ = std::thread([this] { run(); });
  } catch (const std::system_error& error) {
    fail(ErrorKind::device, "cannot start the model's thread: {}", error.what());
  }
}

Worker::~Worker() {
  {
    const std::lock_guard lock(mutex_);
    is_woken_ = is_stopping_ = true;
  }
  woken_.notify_one();
  thread_.join();
}

void Worker::wake() {
  if (std::this_thread::get_id() == thread_.get_id()) return;
  const std::lock_guard lock(mutex_);
  is_woken_ = true;
  woken_.notify_one();
}

void Worker::run() {
  const auto is_woken = [this] { return is_woken_; };
  for (Next next = Next::sleep;; next = work_()) {
    if (next == Next::retry) std::this_thread::sleep_for(kSoonestRetry);
    std::unique_lock lock(mutex_);
    if (next == Next::retry) woken_.wait_until(lock, std::chrono::system_clock::now() + kLatestRetry, is_woken);
    if (next == Next::sleep) woken_.wait(lock, is_woken);
    if (is_stopping_) return;
    is_woken_ = false;
  }
}

}  // namespace gemlet
