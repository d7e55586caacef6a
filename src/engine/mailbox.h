#pragma once

#include <condition_variable>
#include <deque>
#include <exception>
#include <memory>
#include <mutex>
#include <utility>
#include <variant>

#include "base/stop.h"
#include "gemlet/event.h"

namespace gemlet {

struct Picked {
  int32_t id = 0;
  bool is_stop = false;
  std::optional<TokenLogprobs> logprobs;  // Without their bytes.
};

// The next tokens of the prompt, without their bytes.
using PromptScores = std::vector<TokenLogprobs>;

struct Finished {
  FinishReason reason = FinishReason::stop;
  Stats stats;
  std::exception_ptr error;
};

// What the engine's threads tell a request's. A string is a warning. After Finished, they have no more to do with it.
using Output = std::variant<Progress, std::string, PromptScores, Picked, Finished>;

class Mailbox {
 public:
  // It wakes the reader, and may outlive the mailbox.
  using Bell = std::shared_ptr<std::condition_variable>;

  void post(Output output) { post_quietly(std::move(output))->notify_one(); }

  Bell post_quietly(Output output) {
    const std::lock_guard lock(mutex_);
    const auto is_progress = [](const Output& any) { return std::holds_alternative<Progress>(any); };
    if (is_progress(output) && !outputs_.empty() && is_progress(outputs_.back())) outputs_.pop_back();
    outputs_.push_back(std::move(output));
    return bell_;
  }

  // All that has come; or nothing, if it is time to ask whether to stop.
  std::deque<Output> take() {
    std::unique_lock lock(mutex_);
    bell_->wait_until(lock, std::chrono::system_clock::now() + kStopInterval, [this] { return !outputs_.empty(); });
    return std::exchange(outputs_, {});
  }

 private:
  std::mutex mutex_;
  Bell bell_ = std::make_shared<std::condition_variable>();
  std::deque<Output> outputs_;
};

}  // namespace gemlet
