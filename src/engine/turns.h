#pragma once

#include <condition_variable>
#include <list>
#include <mutex>

#include "base/stop.h"

namespace gemlet {

// The right to use a loaded model: its back end, its blocks and its caches. It is given in the order it was asked for;
// a mutex would let a thread with a thousand steps take them all while one with a single step waits.
class Turns {
 public:
  // Holds the right for its life. Throws a `cancelled` error if `should_stop` says so while it first waits.
  class Turn {
   public:
    explicit Turn(Turns& turns, const StopCheck& should_stop = {}) : turns_(turns), place_(turns.join(should_stop)) {}
    Turn(const Turn&) = delete;
    Turn& operator=(const Turn&) = delete;
    ~Turn() { turns_.leave(place_); }

    // Lets others have their turns during `work`, and those who are waiting in any case.
    void stand_aside(const std::function<void()>& work = [] {}) {
      turns_.leave(place_);
      try {
        work();
      } catch (...) {
        place_ = turns_.join({});
        throw;
      }
      place_ = turns_.join({});
    }

   private:
    Turns& turns_;
    std::list<bool>::iterator place_;
  };

 private:
  using Place = std::list<bool>::iterator;

  Place join(const StopCheck& should_stop) {
    std::unique_lock lock(mutex_);
    const auto place = queue_.emplace(queue_.end());
    const auto is_first = [&] { return queue_.begin() == place; };
    while (!is_first() && !moved_.wait_until(lock, std::chrono::system_clock::now() + kStopInterval, is_first)) {
      lock.unlock();
      try {
        throw_if_stopped(should_stop);
      } catch (...) {
        leave(place);
        throw;
      }
      lock.lock();
    }
    return place;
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

using Turn = Turns::Turn;

}  // namespace gemlet
