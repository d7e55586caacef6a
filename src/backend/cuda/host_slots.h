#pragma once

#include <deque>
#include <vector>

#include "backend/cuda/link.h"
#include "backend/expert_slots.h"
#include "backend/gpu/slot_buffers.h"

namespace gemlet::cuda {

// Expert slots on the card. Layers that are HostCopies fill them on streams of their own, and any others are read from
// disk at every miss.
//
// Only the card ever waits for a fill, so to the host a slot is always ready.
class HostSlots : public GuessingSlots {
 public:
  static constexpr int kLanes = 4;  // So that some experts cross while others are being rearranged.

  HostSlots(Gpu& gpu, Uploader& uploader, std::vector<StoredExperts> layers, int count);

  void fill(int slot, int layer, int expert) override;
  bool ready(int /*slot*/) override { return true; }
  void wait(int slot) override;
  void discard(int first_slot) override;
  bool fills_aside() const override { return is_pinned_; }

  int room_for_guesses() const override;
  void guess(int slot, int layer, int expert) override { fill(slot, layer, expert); }
  uint64_t settle(int slot, bool needed) override { return needed ? 0 : tiled(layers_[slots_[slot].layer]).bytes(); }

  int experts() const { return layers_.front().gate.count; }

  // The matrices of the expert in `slot`, as they would lie in the first slot.
  TiledExpert shape_in(int slot) const { return tiled(layers_[slots_[slot].layer], address_of(0)); }
  int64_t offset_of(int slot) const { return address_of(slot) - address_of(0); }

  // Later fills wait for the launches so far.
  void protect_launches();

 private:
  struct Slot {
    Event filled = make_event();
    int layer = 0;
    std::exception_ptr error;
  };

  uint8_t* address_of(int slot) const { return buffers_.buffer_of(slot).data() + buffers_.offset_of(slot); }
  void send(int slot, const StoredExperts& copy, int expert);

  Gpu& gpu_;
  Uploader& uploader_;
  std::vector<StoredExperts> layers_;
  bool is_pinned_ = true;                   // Every layer is.
  SlotBuffers<DeviceBuffer, Gpu> buffers_;  // The first is always there.
  std::vector<Slot> slots_;
  std::deque<Lane> lanes_;  // A slot always has the same one, so its fills keep their order.
  Event launched_ = make_event();
  bool is_filling_ = false;  // Whether there has been a fill since the last launches.
};

}  // namespace gemlet::cuda
