#include "server/byte_budget.h"

#include <chrono>

#include "gemlet/error.h"

namespace gemlet::server {

std::shared_ptr<void> ByteBudget::reserve(uint64_t bytes, const StopCheck& should_stop) {
  constexpr std::chrono::milliseconds kBetweenStopChecks(50);
  std::unique_lock lock(mutex_);
  while (
      !freed_.wait_until(lock, std::chrono::system_clock::now() + kBetweenStopChecks, [&] { return bytes <= free_; })) {
    if (should_stop()) throw Error(ErrorKind::cancelled, "cancelled");
  }
  free_ -= bytes;
  lock.unlock();
  return {this, [bytes](ByteBudget* budget) {
            const std::lock_guard returning(budget->mutex_);
            budget->free_ += bytes;
            budget->freed_.notify_all();
          }};
}

}  // namespace gemlet::server
