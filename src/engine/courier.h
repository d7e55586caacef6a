#pragma once

#include <algorithm>
#include <vector>

#include "engine/mailbox.h"
#include "engine/worker.h"

namespace gemlet {

// Posts a step's tokens. Waking a reader is a system call, so where there are many, another thread makes those calls
// while this one starts the next step.
class Courier {
 public:
  void post(Mailbox& mailbox, Picked picked) {
    Mailbox::Bell bell = mailbox.post_quietly(std::move(picked));
    if (std::ranges::count(unrung_, bell) == 0) unrung_.push_back(std::move(bell));
  }

  // Sees to it that those who have post are woken.
  void ring() {
    if (unrung_.size() <= kMostRungHere) return ring_all(std::exchange(unrung_, {}));
    {
      const std::lock_guard lock(mutex_);
      handed_over_.insert(handed_over_.end(), unrung_.begin(), unrung_.end());
    }
    unrung_.clear();
    worker_.wake();
  }

 private:
  static constexpr size_t kMostRungHere = 2;

  static void ring_all(const std::vector<Mailbox::Bell>& bells) {
    for (const Mailbox::Bell& bell : bells) bell->notify_one();
  }

  Worker::Next ring_handed_over() {
    std::unique_lock lock(mutex_);
    const std::vector<Mailbox::Bell> bells = std::exchange(handed_over_, {});
    lock.unlock();
    ring_all(bells);
    return Worker::Next::sleep;
  }

  std::vector<Mailbox::Bell> unrung_;
  std::mutex mutex_;
  std::vector<Mailbox::Bell> handed_over_;
  Worker worker_{[this] { return ring_handed_over(); }};
};

}  // namespace gemlet
