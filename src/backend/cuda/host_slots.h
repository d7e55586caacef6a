#pragma once

#include <vector>

#include "backend/cuda/weights.h"
#include "backend/expert_slots.h"
#include "os/pages.h"

namespace gemlet::cuda {

// Expert slots on the card, filled from pinned host memory on a stream of their own. Layers that do not fit the host's
// budget are read from disk at every miss.
//
// Only the card ever waits for a fill, so to the host a slot is always ready.
class HostSlots : public GuessingSlots {
 public:
  static constexpr int kSlotsPerBuffer = 16;

  HostSlots(Gpu& gpu, Uploader& uploader, std::vector<StoredExperts> layers, int count, uint64_t host_bytes);
  HostSlots(const HostSlots&) = delete;
  HostSlots& operator=(const HostSlots&) = delete;
  ~HostSlots() override { cudaStreamSynchronize(copies_.get()); }

  void fill(int slot, int layer, int expert) override;
  bool ready(int /*slot*/) override { return true; }
  void wait(int slot) override;
  void discard(int first_slot) override;

  int room_for_guesses() const override;
  void guess(int slot, int layer, int expert) override { fill(slot, layer, expert); }
  uint64_t settle(int slot, bool needed) override { return needed ? 0 : bytes_of(slots_[slot].layer); }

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

  // A layer's experts in tiles. Huge pages are pinned in half the time of those from cudaMallocHost.
  struct PinnedLayer {
    Pages pages;
    std::unique_ptr<uint8_t, Destroy<cudaHostUnregister>> registration;
  };

  uint8_t* address_of(int slot) const {
    return buffers_[slot / kSlotsPerBuffer]->data() + slot % kSlotsPerBuffer * slot_bytes_;
  }
  void allocate(int slot);
  uint64_t bytes_of(int layer) const { return tiled(layers_[layer]).bytes(); }
  PinnedLayer pin(const StoredExperts& layer);

  Gpu& gpu_;
  Uploader& uploader_;
  std::vector<StoredExperts> layers_;
  uint64_t slot_bytes_;
  std::vector<std::unique_ptr<DeviceBuffer>> buffers_;  // Null until a slot of it is filled. The first always exists.
  std::vector<Slot> slots_;
  std::vector<PinnedLayer> pinned_;  // The first so many.
  Stream copies_ = make_stream();
  Event launched_ = make_event();
  bool is_filling_ = false;  // Whether there has been a fill since the last launches.
};

}  // namespace gemlet::cuda
