#pragma once

#include <string>
#include <vector>

#include "backend/backend.h"
#include "checkpoint/checkpoint.h"
#include "engine/cache/kv_pool.h"
#include "engine/memory/host_share.h"
#include "gemlet/inspect.h"

namespace gemlet {

struct Budget {
  uint64_t bytes = 0;
  std::string source;      // As in ModelReport.
  std::string flag;        // The option that sets it.
  bool is_shared = false;  // It is what is free, which the process's other engines draw on too.
  uint64_t host_room = 0;  // If this is a GPU's own memory, what the host has for weights that do not fit.
};

// Code, libraries, stacks, a huge page's rounding and the system's own records.
inline constexpr uint64_t kProgramBytes = uint64_t{24} << 20;

// The least share of the ledger for requests.
inline constexpr uint64_t kLeastShareBytes = uint64_t{7} << 20;

// How one budget is shared by the weights, the KV cache, a step's temporaries and the expert slots.
//
// The plan is checked for the worst case of one request: a full context during the longest step. What is not needed at
// the moment is spare, for further requests, towers, earlier prompts and expert slots. ModelMemory shares that out.
class MemoryPlan {
 public:
  // Throws only for options that make no sense. A budget that is too small gives a plan with a refusal.
  MemoryPlan(const Checkpoint& checkpoint, const Backend& backend, const Options& options, Budget budget,
             uint64_t drafter_bytes = 0);

  const Budget& budget() const { return budget_; }
  uint64_t minimum_bytes() const { return minimum_bytes_; }
  uint64_t largest_matrix_bytes() const { return largest_matrix_bytes_; }
  const std::string& refusal() const { return refusal_; }

  int parallel() const { return parallel_; }
  int context() const { return context_; }
  int prefill_chunk() const { return prefill_chunk_; }
  int step_rows() const {
    return most_rows(prefill_chunk_);
  }  // The most in any step. What is seen both ways cannot be cut into chunks.
  bool streams() const { return streams_; }

  // The GPU shares the host's memory, and can reach less of it than the CPU may use.
  bool is_held_to_reach() const { return backend_.traits().reachable_bytes == budget_.bytes; }

  // Beside a GPU, the host's memory has the last so many layers of a dense model, or the experts of the first so many.
  int cpu_layers() const { return cpu_layers_; }
  bool is_cramped() const { return is_cramped_; }  // Even so, the GPU has room for only a short context.
  int host_expert_layers() const { return streams_ ? host_share_.most_layers() : 0; }
  uint64_t host_bytes() const { return host_share_.host_bytes(cpu_layers_ + host_expert_layers()); }
  std::vector<LayerMatrices> cpu_matrices() const { return host_share_.matrices(cpu_layers_); }

  // Spare memory holds weights: more expert slots, or some of the CPU's layers.
  bool fills_spare() const { return streams_ || promotes_; }
  int promoted_layers_with(int64_t bytes) const;  // The most whose `promoted_bytes` are within these.
  uint64_t promoted_bytes(int layers) const {
    return host_share_.freed_gpu_bytes(cpu_layers_) - host_share_.freed_gpu_bytes(cpu_layers_ - layers);
  }

  // For a step of `step_rows`, after which the cache has held up to `cached_tokens`; 0 if nothing streams.
  int expert_slots(int cached_tokens, int step_rows) const;

  uint64_t fixed_bytes() const;   // With no cache, a step of one row and the fewest expert slots.
  uint64_t mapped_bytes() const;  // The part of that which the system shares among all who map the model's files.
  uint64_t peak_bytes() const { return worst_case(context_, prefill_chunk_); }

  // The part of the fixed bytes that a process needs only once, however many models it has on the CPU.
  uint64_t process_bytes() const { return process_bytes_; }

  // For the ledger, of which other models always hold `company_bytes`.
  uint64_t request_share(uint64_t company_bytes = 0) const;

  // What comes on top of the fixed bytes.
  uint64_t sequence_bytes(int tokens) const;  // For a cache of this length.
  uint64_t step_bytes(int rows) const { return temporaries(rows, prefill_chunk_) - temporaries(1, prefill_chunk_); }
  uint64_t slot_bytes(int slots) const { return slot_bytes_ * (slots - fewest_slots_); }

  int fewest_slots() const { return fewest_slots_; }
  int expert_slots_with(int64_t bytes) const;  // The most whose `slot_bytes` are within these.

  std::vector<NamedBytes> items() const;  // In the worst case.

 private:
  int planned_rows(int chunk) const;  // In the longest step of one request's text.
  int most_rows(int chunk) const;
  uint64_t request_bytes(int tokens) const;
  uint64_t temporaries(int step_rows, int chunk) const;
  uint64_t all_but_experts(int cached_tokens, int step_rows, int chunk) const;
  uint64_t resident_weight_bytes() const { return weight_bytes_ - host_share_.freed_gpu_bytes(cpu_layers_); }
  uint64_t expert_transit_bytes() const;
  uint64_t layer_transit_bytes(int step_rows) const;
  uint64_t least_for_streaming() const { return slot_bytes_ * fewest_slots_ + expert_transit_bytes(); }
  uint64_t least_for_experts() const { return streams_ ? least_for_streaming() : expert_bytes_; }
  uint64_t worst_case(int context, int chunk) const {
    return all_but_experts(context, planned_rows(chunk), chunk) + least_for_experts();
  }
  bool fits(int context, int chunk) const { return worst_case(context, chunk) <= budget_.bytes; }
  void plan_for_generating(const Options& options);
  uint64_t least_bytes(int context, int chunk) const;
  void start_split(int asked, int context, int chunk);
  void take_layers_back(int context, int chunk);
  void plan_for_embedding(const Options& options);
  void count_weights(const Checkpoint& checkpoint);

  const Config& config_;
  const Backend& backend_;
  KvLayout layout_;
  KvPool::Slabs slabs_;
  Budget budget_;
  int parallel_;
  int fewest_slots_;
  int most_slots_;
  int decode_rows_;
  uint64_t drafter_bytes_;
  HostShare host_share_;

  uint64_t process_bytes_ = 0;
  uint64_t program_bytes_ = 0;
  uint64_t largest_matrix_bytes_ = 0;
  uint64_t weight_bytes_ = 0;  // Without the experts, or any table that stays on disk.
  uint64_t adapter_bytes_ = 0;
  uint64_t expert_bytes_ = 0;
  uint64_t slot_bytes_ = 0;
  bool is_mapped_ = false;

  bool streams_ = false;
  int cpu_layers_ = 0;
  bool promotes_ = false;
  bool is_cramped_ = false;
  int context_ = 0;
  int prefill_chunk_ = 0;
  uint64_t minimum_bytes_ = 0;
  std::string refusal_;
};

}  // namespace gemlet
