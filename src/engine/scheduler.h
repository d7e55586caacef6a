#pragma once

#include <condition_variable>
#include <deque>
#include <functional>
#include <map>
#include <mutex>
#include <thread>

#include "engine/job.h"

namespace gemlet {

// Lets many threads share one model with no thread of its own. Whichever caller is free takes the next turn on behalf
// of all, so a lone request never leaves its thread, and an idle engine costs nothing.
class Scheduler {
 public:
  // Returns false, or throws, to end the job.
  using Receive = std::function<bool(Output&)>;

  // `turn` takes the jobs that are new since its last call, makes some progress, and never throws.
  explicit Scheduler(std::function<void(std::span<Job* const>)> turn) : turn_(std::move(turn)) {}

  // Runs the job to its end, and passes what comes before that to `receive` on this thread.
  Finished serve(Job& job, const Receive& receive);

  // Runs `work` between two turns.
  void exclusively(const std::function<void()>& work);

  // For `turn`.
  void post(Job& job, Output output);

 private:
  struct Caller {
    Job& job;
    const Receive& receive;
    std::thread::id thread = std::this_thread::get_id();
    std::deque<Output> outputs;
    std::optional<Finished> finished;
    std::exception_ptr error;  // From `receive`.
  };

  static void deliver(Caller& caller, std::unique_lock<std::mutex>& lock);
  void drive(const std::function<void()>& work, std::unique_lock<std::mutex>& lock);

  std::function<void(std::span<Job* const>)> turn_;
  std::mutex mutex_;
  std::condition_variable changed_;
  bool driving_ = false;
  int wanting_exclusive_ = 0;
  std::vector<Job*> arrivals_;
  std::map<const Job*, Caller*> callers_;
};

}  // namespace gemlet
