#pragma once

#include <condition_variable>
#include <cstdint>
#include <memory>
#include <mutex>

#include "gemlet/options.h"

namespace gemlet::server {

// Memory that requests share. Any thread may use it, and it must outlive its reservations.
class ByteBudget {
 public:
  explicit ByteBudget(uint64_t bytes) : free_(bytes) {}

  // Waits until so many are free, which they are again once the last copy of the result has gone. Throws a `cancelled`
  // error if `should_stop` says so meanwhile.
  std::shared_ptr<void> reserve(uint64_t bytes, const StopCheck& should_stop);

 private:
  std::mutex mutex_;
  std::condition_variable freed_;
  uint64_t free_;
};

}  // namespace gemlet::server
