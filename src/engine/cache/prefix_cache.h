#pragma once

#include <list>

#include "engine/cache/sequence.h"
#include "engine/memory/memory_plan.h"

namespace gemlet {

// The sequences in memory: those of running requests, and idle ones that a later prompt may begin with.
class PrefixCache {
 public:
  // Frees so many further bytes if it can, perhaps by calling `trim`.
  using MakeRoom = std::function<bool(uint64_t bytes)>;

  struct Match {
    Sequence* sequence = nullptr;  // Holds as much of the prompt as could be had.
    int shared = 0;                // How much of it some sequence has seen, even if none could go back there.
  };

  PrefixCache(Backend& backend, const Config& config, const MemoryPlan& plan, int most_sequences);

  // A sequence for this prompt, which is in use until it is released.
  Match acquire(std::span<const TokenKey> prompt, const MakeRoom& make_room);
  void release(Sequence& sequence);

  void remember(Sequence& sequence, bool lasting, const MakeRoom& make_room);

  uint64_t bytes_in_use() const { return bytes_of(true); }
  uint64_t idle_bytes() const { return bytes_of(false) + snapshot_bytes_; }

  // Drops what is idle until it comes to `wanted` bytes at most. What the next turn of a conversation needs, which is
  // the latest sequence and the latest snapshot of each, goes only to get down to `limit`.
  void trim(uint64_t wanted, uint64_t limit);

 private:
  struct Entry {
    Sequence sequence;
    bool in_use = false;
    int prompt_length = 0;  // Of its last request.
  };
  using Entries = std::list<Entry>;

  Entry* empty_entry(uint64_t bytes, const MakeRoom& make_room);
  uint64_t bytes_of(bool in_use) const;
  bool drop_snapshot(bool lasting_too, bool latest_too);
  bool drop_sequence(bool latest_too);

  Backend& backend_;
  const Config& config_;
  const MemoryPlan& plan_;
  size_t most_sequences_;
  uint64_t snapshot_bytes_ = 0;
  Entries entries_;  // The one released longest ago is first.
};

}  // namespace gemlet
