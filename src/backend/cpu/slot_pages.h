#pragma once

#include <chrono>

#include "backend/cpu/disk_slots.h"
#include "os/pages.h"

namespace gemlet::cpu {

// The memory of the CPU's expert slots.
//
// A page's first touch is slow: the system clears it, and in a virtual machine the host has to find one too, which can
// take over a second for each GiB. A prompt that filled every slot would be the slower the more memory it had. So slots
// come into use only as their pages are committed, in time that would go to waiting for the drive.
class SlotPages : public SlotMemory {
 public:
  SlotPages(std::span<const StoredExperts> layers, int count);

  uint8_t* take(int slot) override { return pages_.data() + slot_bytes_ * slot; }
  void discard(int first_slot) override;
  int usable_slots(int allowed) override;
  bool commit_more() override;

 private:
  using Clock = std::chrono::steady_clock;

  uint64_t slot_bytes_;
  Pages pages_;
  uint64_t least_usable_bytes_;
  uint64_t usable_bytes_;  // No slot that is in use reaches past these.
  uint64_t allowed_bytes_ = 0;

  Clock::time_point last_asked_ = Clock::now();
  Clock::duration credit_{};  // Time that may go to committing pages even though nothing is being waited for.
};

}  // namespace gemlet::cpu
