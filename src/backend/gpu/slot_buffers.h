#pragma once

#include <memory>
#include <vector>

#include "backend/gpu/device_memory.h"

namespace gemlet {

// A buffer for each slot would waste much of its last page, and one for all could not shrink.
constexpr int kSlotsPerBuffer = 16;

// What a slot of so many bytes takes of a GPU's memory.
inline uint64_t slot_footprint(const Paging& paging, uint64_t bytes) {
  return divide_up(paging.footprint(kSlotsPerBuffer * bytes), kSlotsPerBuffer);
}

// The memory of `count` expert slots on a GPU. A buffer is made when one of its slots is first taken.
template <class DeviceBuffer, class Owner>
class SlotBuffers {
 public:
  SlotBuffers(Owner& owner, uint64_t slot_bytes, int count)
      : owner_(owner), slot_bytes_(slot_bytes), count_(count), buffers_(divide_up(count, kSlotsPerBuffer)) {}

  const DeviceBuffer& take(int slot) {
    std::unique_ptr<DeviceBuffer>& buffer = buffers_[slot / kSlotsPerBuffer];
    const int slots = std::min(count_ - round_down(slot, kSlotsPerBuffer), kSlotsPerBuffer);
    if (!buffer) buffer = std::make_unique<DeviceBuffer>(owner_, slot_bytes_ * slots);
    return *buffer;
  }

  const DeviceBuffer& buffer_of(int slot) const { return *buffers_[slot / kSlotsPerBuffer]; }  // Once it is taken.
  uint64_t offset_of(int slot) const { return slot % kSlotsPerBuffer * slot_bytes_; }

  // Frees the buffers that hold no slot before this one.
  void discard(int first_slot) {
    for (size_t i = divide_up(first_slot, kSlotsPerBuffer); i < buffers_.size(); ++i) buffers_[i].reset();
  }

 private:
  Owner& owner_;
  uint64_t slot_bytes_;
  int count_;
  std::vector<std::unique_ptr<DeviceBuffer>> buffers_;
};

}  // namespace gemlet
