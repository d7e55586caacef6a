#pragma once

#include <condition_variable>
#include <deque>
#include <exception>
#include <map>
#include <mutex>
#include <thread>
#include <vector>

#include "backend/cpu/expert_mixer.h"
#include "backend/expert_slots.h"
#include "os/direct_reader.h"

namespace gemlet::cpu {

// Host memory for slots, each of which has room for any expert, and is aligned for direct reads.
class SlotMemory {
 public:
  virtual ~SlotMemory() = default;
  virtual uint8_t* take(int slot) = 0;
  virtual void discard(int first_slot) = 0;

  // As in ExpertSlots. `commit_more` takes a short step towards making all that were allowed usable, if any is left.
  virtual int usable_slots(int allowed) { return allowed; }
  virtual bool commit_more() { return false; }
};

// Expert slots in host memory, filled from the checkpoint's own files by parallel direct reads.
class DiskSlots : public GuessingSlots {
 public:
  DiskSlots(std::vector<StoredExperts> layers, int count, std::unique_ptr<SlotMemory> memory);
  DiskSlots(const DiskSlots&) = delete;
  DiskSlots& operator=(const DiskSlots&) = delete;
  ~DiskSlots() override;

  // What a slot needs for any expert of this layer.
  static uint64_t slot_bytes(const StoredExperts& layer);

  void fill(int slot, int layer, int expert) override;
  void guess(int slot, int layer, int expert) override;
  uint64_t settle(int slot, bool needed) override;
  bool ready(int slot) override;
  void wait(int slot) override;
  void discard(int first_slot) override;
  int usable_slots(int allowed) override { return memory_->usable_slots(allowed); }

  const ExpertMatrices& matrices(int slot) const { return slots_[slot].matrices; }
  const SlotMemory& memory() const { return *memory_; }

 private:
  struct Slot {
    ExpertMatrices matrices;
    int reads_left = 0;
    uint64_t bytes_begun = 0;
    std::exception_ptr error;
  };

  struct Read {
    int slot;
    DirectReader* reader;
    uint64_t offset;
    std::span<uint8_t> out;
    size_t needed;
  };

  void enqueue(int slot, int layer, int expert, std::deque<Read>& queue);
  bool has_work() const;
  void serve();

  std::vector<StoredExperts> layers_;
  std::map<const File*, DirectReader> readers_;
  std::unique_ptr<SlotMemory> memory_;

  std::mutex mutex_;
  std::condition_variable work_arrived_;
  std::condition_variable slot_filled_;
  std::vector<Slot> slots_;
  std::deque<Read> needed_;
  std::deque<Read> guessed_;
  int reading_ = 0;
  bool stopping_ = false;
  std::vector<std::thread> threads_;
};

}  // namespace gemlet::cpu
