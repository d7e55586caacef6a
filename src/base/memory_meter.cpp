#include "base/memory_meter.h"

#include <algorithm>
#include <utility>

#include "base/numbers.h"

namespace gemlet {
namespace {

uint64_t margin_for(uint64_t bytes) { return std::clamp<uint64_t>(bytes / 16, 8 * kKiB, kMiB); }

}  // namespace

void MemoryMeter::Part::set(uint64_t bytes) {
  if (meter_ != nullptr) meter_->set(meter_->bytes() - bytes_ + bytes);
  bytes_ = bytes;
}

MemoryMeter::MemoryMeter(const MemoryAccount& account, std::string purpose, StopCheck should_stop)
    : account_(account), reservation_(account, std::move(purpose)), should_stop_(std::move(should_stop)) {}

void MemoryMeter::set(uint64_t bytes) {
  const uint64_t reserved = reservation_.bytes();
  const uint64_t margin = margin_for(bytes);
  if (account_ && bytes > reserved) {
    const bool has_room_for_margin = account_.held() - reserved + bytes + margin <= account_.limit();
    reservation_.resize(has_room_for_margin ? bytes + margin : bytes, should_stop_);
  } else if (reserved > bytes + 4 * margin) {
    reservation_.resize(bytes + margin);
  }
  bytes_ = bytes;
}

Reservation MemoryMeter::finish() {
  reservation_.resize(bytes_);
  account_ = {};
  return std::move(reservation_);
}

}  // namespace gemlet
