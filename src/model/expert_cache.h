#pragma once

#include <optional>
#include <vector>

namespace gemlet {

// Decides which experts stay in a pool of slots that all layers share. It does no reading, so it can be studied alone.
//
// Each expert has a count of its uses that halves every kHalfLife tokens and outlives eviction, and the lowest count
// goes first. Plain LRU would never hit once the pool is smaller than one token's 240 requests.
class ExpertCache {
 public:
  static constexpr float kHalfLife = 16;

  // Experts are numbered across all layers. The pool starts with all of its slots.
  ExpertCache(int experts, int slots);

  void age(int tokens);
  void note_use(int expert, int tokens_ago);

  std::optional<int> find(int expert) const;
  float uses(int expert) const { return uses_[expert]; }

  // Whether an absent expert is used more than the one that it would evict.
  bool is_worth_a_slot(int expert) const { return uses_[expert] > worth(slots_[victim()]); }

  // A slot for an absent expert: an empty one, or else the least used that is not pinned. None if all are pinned.
  std::optional<int> admit(int expert);

  void set_pinned(int slot, bool pinned) { slots_[slot].pinned = pinned; }
  void evict(int slot);

  // From now on only the first so many slots are used, which keeps their memory in one piece. No other is pinned.
  void set_capacity(int capacity);
  int capacity() const { return capacity_; }
  int slots() const { return static_cast<int>(slots_.size()); }

 private:
  static constexpr int kNone = -1;

  struct Slot {
    int expert = kNone;
    bool pinned = false;
  };

  float worth(const Slot& slot) const;
  int victim() const;

  std::vector<float> uses_;   // By expert.
  std::vector<int> slot_of_;  // By expert.
  std::vector<Slot> slots_;
  int capacity_;
};

}  // namespace gemlet
