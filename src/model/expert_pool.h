#pragma once

#include <array>
#include <memory>
#include <vector>

#include "backend/backend.h"
#include "model/expert_cache.h"

namespace gemlet {

// Streams experts through a back end's slots. A layer says what it needs, goes on with other work while the first
// reads run, and then takes the experts as they arrive. Each is read at most once for a request, however small the
// pool.
class ExpertPool : public ExpertFeed {
 public:
  // Experts asked for, counting each once for a layer and step.
  struct Counts {
    uint64_t hits = 0;
    uint64_t misses = 0;
    uint64_t guessed = 0;       // Of the misses, those whose read began a layer early.
    uint64_t left_out = 0;      // Of the misses, those that were computed elsewhere.
    uint64_t bytes_read = 0;    // For the other misses, and for restocking.
    uint64_t bytes_wasted = 0;  // Read for wrong guesses.
  };

  ExpertPool(std::unique_ptr<ExpertSlots> slots, int slot_count, std::span<const StoredExperts> layers);

  void begin_step(int rows) { cache_.age(rows); }

  // Those among some choices that have no slot, each once, the most used first.
  std::vector<int> absent(int layer, std::span<const int32_t> choices) const;

  // Starts on a layer's choices, [rows, per_row], of which the last row is the latest token. Absent experts that are
  // `left_out` count as used, but are neither read nor handed out.
  void request(int layer, std::span<const int32_t> choices, int per_row, std::span<const int> left_out = {});
  std::span<const SlottedExpert> next() override;

  // Once all of a request has been handed out: starts to read an expert that was left out, for later steps, if it is
  // worth a slot and nothing need wait for it. Returns whether it did. Any earlier such read should be over by now.
  bool restock(int expert);

  // After `request`, with the experts that the next layer is likely to choose, likeliest first. Absent ones are read
  // while the drive is idle, at those ranks at which guesses have lately been right. They count as misses all the same.
  void guess_next_layer(std::span<const int32_t> likely);
  bool takes_guesses() const { return guessing_slots_ && guessing_slots_->room_for_guesses() > 0; }

  // The same for a prompt, with the choices that the next layer is likely to make for all rows. They are read once this
  // layer has no more to read, so that the drive does not rest during attention.
  void guess_next_layer_of_prompt(std::span<const int32_t> choices);
  bool takes_guesses_of_prompts() const;

  // Ends a request that was cut short: waits for its reads, and forgets those that failed.
  void abandon();

  // Between steps: lets the pool fill so many slots, and gives the memory of any others back.
  void set_capacity(int slots);
  int capacity() const { return capacity_; }

  ExpertSlots& slots() { return *slots_; }
  const Counts& counts() const { return counts_; }

 private:
  struct Claim {
    SlottedExpert place;
    bool missed;
  };

  static constexpr int kPromptRank = kMaxExpertsPerRow;  // All of a prompt's guesses count as one more rank.

  struct Guess {
    int rank;
    int expert;
    std::optional<int> slot;  // Pinned, if it is being read.
  };

  int number_of(int expert) const { return layer_ * experts_per_layer_ + expert; }
  int read_ahead() const;
  bool guess(int rank, int expert, bool has_room);
  void settle_guesses();
  void claim_more();
  void claim(int expert, int slot, bool missed);
  void release_handed_out();
  void release_wrong_guesses();
  void end_restocking();
  bool wait_quietly(int slot);

  std::unique_ptr<ExpertSlots> slots_;
  GuessingSlots* guessing_slots_;  // The same, if they can.
  int experts_per_layer_;
  std::vector<uint64_t> expert_bytes_;  // By layer.
  int capacity_;
  ExpertCache cache_;  // It has as many of those slots as are usable.
  Counts counts_;

  // An expert of the current request moves through these three in turn. The last two hold its slot pinned, and so
  // does a right guess at one that is still wanted.
  std::vector<int> wanted_;  // Taken from the back.
  std::vector<Claim> claimed_;
  std::vector<SlottedExpert> handed_out_;
  int layer_ = 0;
  bool in_order_ = false;

  std::optional<int> restocked_;  // A slot, pinned until its read is known to have ended.

  std::vector<int> likely_;  // What a prompt's next layer will probably want, and is not yet a guess. From the back.
  std::vector<Guess> guesses_;
  std::vector<int> rightly_guessed_;                  // Slots, pinned while their experts are still wanted.
  std::vector<int> wrongly_guessed_;                  // Slots, pinned until their reads have ended.
  std::array<float, kPromptRank + 1> share_right_{};  // By rank: a running mean, over guesses at absent experts.
};

}  // namespace gemlet
