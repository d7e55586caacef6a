#pragma once

#include "engine/cache/prefix_index.h"
#include "engine/memory/ledgers.h"
#include "engine/memory/step_memory.h"
#include "model/decoder.h"

namespace gemlet {

// Sequence::extra_bytes for a prompt. Throws a TooLargeError if that could not be read even with the model to itself.
// It needs no turn.
uint64_t check_prompt_memory(const EncodedPrompt& text, const MemoryAccount& account, const MemoryPlan& plan,
                             const Ledgers& ledgers, const SoftTokens& soft_tokens);

// Shares out what the plan does not fix. Running sequences, their steps and their towers come first, and the rest is
// reclaimed for them in this order: expert slots or promoted layers, free blocks, the temporaries of longer steps, idle
// towers, remembered soft tokens, snapshots.
class ModelMemory final : public StepMemory {
 public:
  struct Parts {
    const MemoryPlan& plan;
    const Ledgers& ledgers;
    Backend& backend;
    Decoder& decoder;
    KvPool& pool;
    PrefixIndex& prefixes;
    SoftTokens* soft_tokens;  // May be null if no prompt has media.
    SplitBackend* split = nullptr;
  };

  explicit ModelMemory(const Parts& parts);

  bool make_way(uint64_t running_bytes) override;
  uint64_t room() const override;
  void check_limit(const Sequence& sequence, uint64_t bytes) const override;
  bool reclaim(uint64_t bytes, BlockCounts wanted) override;
  bool reserve_step(int rows) override;
  std::optional<EncoderWork> reserve_encoder(Sequence& sequence, int rows) override {
    return reserve_encoder(sequence, rows, /*from_memory=*/true);
  }
  void use_rest(uint64_t lacking) override;

  bool awaits_other_engines() const { return has_asked_; }  // After `use_rest`.

  // Without `from_memory` the tower runs even if its result is remembered, as a trace needs.
  std::optional<EncoderWork> reserve_encoder(Sequence& sequence, int rows, bool from_memory);

 private:
  bool grow(Reservation& reservation, uint64_t bytes);
  bool resize_spare_weights(int64_t change);
  bool resize_slots(ExpertPool& experts, int64_t bytes);
  bool resize_promoted(SplitBackend& split, int64_t bytes);
  void discard_temporaries();

  Parts parts_;
  MemoryLedger& device_;
  Reservation spare_weights_;
  Reservation temporaries_;
  Reservation demand_;
  int step_rows_ = 0;     // Of the step that is being planned.
  int touched_rows_ = 1;  // Of the longest one whose temporaries are still there.
  bool is_idle_ = true;
  uint64_t unmet_bytes_ = 0;  // Since `make_way`.
  bool has_asked_ = false;
};

}  // namespace gemlet
