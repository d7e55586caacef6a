#include "backend/cpu/slot_pages.h"

#include <utility>

namespace gemlet::cpu {
namespace {

// This much is usable from the start, which is room for enough reads to keep the drive busy.
constexpr uint64_t kLeastUsableBytes = 256 * kMiB;

// A long prompt never waits for the drive, and should still leave its last experts for the answer. So it gives a
// fiftieth of its time. A pause that is longer than any layer takes earns no more than a layer.
constexpr int kTimeForEachCredit = 50;
constexpr std::chrono::steady_clock::duration kLongestLayer = std::chrono::seconds(2);

uint64_t largest_slot(std::span<const StoredExperts> layers) {
  uint64_t bytes = 0;
  for (const StoredExperts& layer : layers) bytes = std::max(bytes, DiskSlots::slot_bytes(layer));
  return bytes;
}

}  // namespace

// A read into small pages reaches the drive as hundreds of segments, which on a virtual drive cost three quarters of
// its speed.
SlotPages::SlotPages(std::span<const StoredExperts> layers, int count)
    : slot_bytes_(largest_slot(layers)),
      pages_(slot_bytes_ * count, /*huge=*/true),
      least_usable_bytes_(round_up(kLeastUsableBytes, slot_bytes_)),
      usable_bytes_(least_usable_bytes_) {}

void SlotPages::discard(int first_slot) {
  allowed_bytes_ = slot_bytes_ * first_slot;
  usable_bytes_ = std::clamp(allowed_bytes_, least_usable_bytes_, usable_bytes_);
  pages_.discard(allowed_bytes_);
}

int SlotPages::usable_slots(int allowed) {
  allowed_bytes_ = slot_bytes_ * allowed;
  Clock::time_point now = Clock::now();
  credit_ += std::min(now - last_asked_, kLongestLayer) / kTimeForEachCredit;
  while (credit_ > Clock::duration::zero()) {
    if (!commit_more()) credit_ = {};
    const Clock::time_point before = std::exchange(now, Clock::now());
    credit_ -= now - before;
  }
  last_asked_ = now;
  return static_cast<int>(std::min(usable_bytes_, allowed_bytes_) / slot_bytes_);
}

bool SlotPages::commit_more() {
  if (usable_bytes_ >= allowed_bytes_) return false;
  const uint64_t end = std::min(usable_bytes_ + kHugePageBytes, allowed_bytes_);
  for (; usable_bytes_ < end; usable_bytes_ += page_size()) pages_.data()[usable_bytes_] = 0;
  return true;
}

}  // namespace gemlet::cpu
