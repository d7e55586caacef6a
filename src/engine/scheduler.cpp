#include "engine/scheduler.h"

#include <utility>

namespace gemlet {

Finished Scheduler::serve(Job& job, const Receive& receive) {
  Caller caller{job, receive};
  std::unique_lock lock(mutex_);
  callers_[&job] = &caller;
  arrivals_.push_back(&job);
  while (!caller.finished || !caller.outputs.empty()) {
    if (!caller.outputs.empty()) {
      deliver(caller, lock);
    } else if (driving_ || wanting_exclusive_ > 0) {
      changed_.wait(lock);
    } else {
      const std::vector<Job*> arrivals = std::exchange(arrivals_, {});
      drive([&] { turn_(arrivals); }, lock);
    }
  }
  callers_.erase(&job);
  if (caller.error) std::rethrow_exception(caller.error);
  return *std::move(caller.finished);
}

void Scheduler::exclusively(const std::function<void()>& work) {
  std::unique_lock lock(mutex_);
  ++wanting_exclusive_;
  changed_.wait(lock, [&] { return !driving_; });
  --wanting_exclusive_;
  drive(work, lock);
}

void Scheduler::drive(const std::function<void()>& work, std::unique_lock<std::mutex>& lock) {
  driving_ = true;
  lock.unlock();
  std::exception_ptr error;
  try {
    work();
  } catch (...) {
    error = std::current_exception();
  }
  lock.lock();
  driving_ = false;
  lock.unlock();  // Waking dozens of callers takes a while, in which the first of them can begin the next turn.
  changed_.notify_all();
  lock.lock();
  if (error) std::rethrow_exception(error);
}

void Scheduler::post(Job& job, Output output) {
  std::unique_lock lock(mutex_);
  Caller& caller = *callers_.at(&job);
  if (Finished* finished = std::get_if<Finished>(&output)) {
    caller.finished = std::move(*finished);
    return;
  }
  // Tokens can wait for the end of the turn, which is near. Progress comes in the middle of a long one.
  const bool is_progress = std::holds_alternative<Progress>(output);
  caller.outputs.push_back(std::move(output));
  if (is_progress && caller.thread == std::this_thread::get_id()) {
    deliver(caller, lock);
  } else if (is_progress) {
    changed_.notify_all();
  }
}

void Scheduler::deliver(Caller& caller, std::unique_lock<std::mutex>& lock) {
  std::deque<Output> outputs = std::exchange(caller.outputs, {});
  lock.unlock();
  try {
    for (Output& output : outputs) {
      if (!caller.job.withdrawn && !caller.receive(output)) caller.job.withdrawn = true;
    }
  } catch (...) {
    caller.error = std::current_exception();
    caller.job.withdrawn = true;
  }
  lock.lock();
}

}  // namespace gemlet
