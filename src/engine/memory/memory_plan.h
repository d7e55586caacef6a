#pragma once

#include <string>
#include <vector>

#include "backend/backend.h"
#include "checkpoint/checkpoint.h"
#include "gemlet/inspect.h"

namespace gemlet {

struct Budget {
  uint64_t bytes = 0;
  std::string source;  // As in ModelReport.
  std::string flag;    // The option that sets it.
};

// What `options` allow, or else what is free, of the memory in which the back end keeps a model.
Budget find_budget(const BackendTraits& traits, const Options& options);

// How one budget is shared by the weights, the KV cache, a step's temporaries and the expert slots.
//
// The plan is checked for the worst case of one request: a full context during the longest step. What is not needed at
// the moment is spare, for further requests, towers, earlier prompts and expert slots.
class MemoryPlan {
 public:
  // Throws only for options that make no sense. A budget that is too small gives a plan with a refusal.
  MemoryPlan(const Checkpoint& checkpoint, const Backend& backend, const Options& options, Budget budget,
             uint64_t drafter_bytes = 0);

  const Budget& budget() const { return budget_; }
  uint64_t minimum_bytes() const { return minimum_bytes_; }
  const std::string& refusal() const { return refusal_; }

  int context() const { return context_; }
  int prefill_chunk() const { return prefill_chunk_; }
  int decode_rows() const { return decode_rows_; }  // The most in a step of decoding.
  int step_rows() const;  // The most in any step. What is seen both ways cannot be cut into chunks.
  bool streams() const { return streams_; }

  // For a step of `step_rows`, after which the cache has held up to `cached_tokens`; 0 if nothing streams.
  int expert_slots(int cached_tokens, int step_rows) const;

  // What a step of so many rows leaves, with no cache at all and the fewest expert slots. It may be negative.
  int64_t spare_bytes(int step_rows) const;
  uint64_t lent_between_steps() const;  // What can be had beyond that by discarding the temporaries.
  int expert_slots_with(int64_t spare_bytes) const;
  uint64_t sequence_bytes(int tokens) const;  // Of a cache that has held so many.

  std::vector<NamedBytes> items() const;  // In the worst case.

 private:
  int planned_rows(int chunk) const;
  uint64_t cache_bytes(int tokens) const;
  uint64_t temporaries(int step_rows) const;
  uint64_t all_but_experts(int cached_tokens, int step_rows) const;
  uint64_t least_for_experts() const { return streams_ ? slot_bytes_ * fewest_slots_ : expert_bytes_; }
  bool fits(int context, int chunk) const {
    return all_but_experts(context, planned_rows(chunk)) + least_for_experts() <= budget_.bytes;
  }
  void plan_for_generating(const Options& options);
  void plan_for_embedding(const Options& options);
  void count_weights(const Checkpoint& checkpoint);

  const Config& config_;
  const Backend& backend_;
  Budget budget_;
  int fewest_slots_;
  int most_slots_;
  int decode_rows_;
  uint64_t drafter_bytes_;
  uint64_t snapshot_bytes_ = 0;  // Kept free where expert slots and caches cannot give way later.

  uint64_t program_bytes_ = 0;
  uint64_t weight_bytes_ = 0;  // Without the experts, or any table that stays on disk.
  uint64_t adapter_bytes_ = 0;
  uint64_t expert_bytes_ = 0;
  uint64_t slot_bytes_ = 0;

  bool streams_ = false;
  int context_ = 0;
  int prefill_chunk_ = 0;
  uint64_t minimum_bytes_ = 0;
  std::string refusal_;
};

}  // namespace gemlet
