#pragma once

#include <chrono>
#include <condition_variable>
#include <list>
#include <mutex>

#include "engine/runner.h"

namespace gemlet {

// A lock that is given in the order it was asked for. A mutex would let a caller with a thousand steps take them all
// while one with a single step waits.
class Turns {
 public:
  // Holds the lock for its life. Throws a `cancelled` error if `should_stop` says so while it waits.
  class Turn {
   public:
    Turn(Turns& turns, const StopCheck& should_stop) : turns_(turns), place_(turns.join()) {
      try {
        while (!turns_.await(place_)) throw_if_stopped(should_stop);
      } catch (...) {
        turns_.leave(place_);
        throw;
      }
    }
    Turn(const Turn&) = delete;
    Turn& operator=(const Turn&) = delete;
    ~Turn() { turns_.leave(place_); }

   private:
    Turns& turns_;
    std::list<bool>::iterator place_;
  };

 private:
  using Place = std::list<bool>::iterator;

  Place join() {
    const std::lock_guard lock(mutex_);
    return queue_.emplace(queue_.end());
  }

  bool await(Place place) {
    constexpr std::chrono::milliseconds kBetweenStopChecks(50);
    std::unique_lock lock(mutex_);
    return moved_.wait_until(lock, std::chrono::system_clock::now() + kBetweenStopChecks,
                             [&] { return queue_.begin() == place; });
  }

  void leave(Place place) {
    const std::lock_guard lock(mutex_);
    queue_.erase(place);
    moved_.notify_all();
  }

  std::mutex mutex_;
  std::condition_variable moved_;
  std::list<bool> queue_;  // Only the places matter.
};

}  // namespace gemlet
