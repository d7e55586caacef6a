#pragma once

#include <list>

#include "engine/cache/prefix_index.h"
#include "engine/memory/step_memory.h"
#include "engine/step_plan.h"

namespace gemlet {

// Decides which rows of which sequences make the next step, and who waits when memory is short. It moves references to
// blocks, but touches no tensor and no file.
//
// Sequences start in the order they came, and when they outgrow the memory the youngest is preempted: it waits again,
// and later reads whatever has been dropped of it.
class Scheduler {
 public:
  struct Limits {
    int parallel = 1;          // Sequences that run together.
    int chunk = 1;             // Rows of prompts in one step.
    int drafted_rows = 0;      // A step has drafts only up to so many rows in all.
    uint64_t chunk_bytes = 0;  // Of a whole chunk's temporaries.
    bool keeps_prompts = true;
    bool saves_prompts = false;
    std::optional<int32_t> turn_marker{};  // The token that opens a turn, if there is one.
  };

  Scheduler(const Limits& limits, KvPool& pool, PrefixIndex& prefixes, StepMemory& memory);

  void add(Sequence& sequence);

  // Not while it is on an errand. What it has read stays for later prompts, unless it `is_spoilt`.
  void remove(Sequence& sequence, bool is_spoilt = false);

  // `drafts` is how many each decoding sequence should have.
  StepPlan plan(int drafts);

  // After a step, which has advanced its sequences.
  void advance(const StepPlan& plan, double seconds);

  void come_back(Errand errand);
  void recall_unsent_errands();  // After `plan` has thrown.
  bool is_away(const Sequence& sequence) const;

 private:
  struct Entry {
    Sequence& sequence;
    bool is_running = false;
    bool is_paused = false;  // Its reader is behind, and nobody is to wait for that.
    bool is_planned = false;
    std::optional<Errand::Kind> errand{};
    std::vector<int> breakpoints{};  // Lengths at which its prompt is to stop and be kept, the next one last.
    const Entry* leader = nullptr;   // It waits for that one to read `awaited_length` tokens, which they share.
    int awaited_length = 0;
    int restarts = 0;

    bool is_active() const { return is_running && !is_paused; }
  };

  // In scheduler_admission.cpp.
  void admit(bool is_memory_awaited);
  bool try_to_start(Entry& entry);
  KvCache best_start(const Entry& entry, int& shared) const;
  bool follow(Entry& entry, int cached);
  uint64_t bytes_beside_others(const Entry& newcomer);
  uint64_t extra_bytes(const Sequence& sequence) const;
  uint64_t bytes_alone(const Sequence& sequence) const;
  void plan_breakpoints(Entry& entry, int shared) const;

  void prepare(Entry& entry);
  bool load_stored(Entry& entry);
  void start_anew(Entry& entry);
  void send(Entry& entry, Errand errand);
  int rows_to_next_stop(const Entry& entry) const;
  int prompt_budget(int decoding) const;
  void plan_rows(int drafts);
  bool secure(Entry& entry, const std::function<bool()>& attempt);
  void give_up_alone(Entry& entry);
  void preempt(Entry& entry);
  void release(Entry& entry);
  void remember(const Sequence& sequence, PrefixIndex::Occasion occasion);
  void end(Entry& entry, FinishReason reason, std::exception_ptr error);
  Entry& entry_of(const Sequence& sequence);

  Limits limits_;
  KvPool& pool_;
  PrefixIndex& prefixes_;
  StepMemory& memory_;

  std::list<Entry> entries_;  // Oldest first.
  StepPlan plan_;             // While it is being made.
  uint64_t lacking_bytes_ = 0;
  uint64_t prompt_steps_ = 0;
  double prompt_rows_per_second_ = 0;
};

}  // namespace gemlet
