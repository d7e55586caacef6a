#pragma once

#include "engine/memory_plan.h"
#include "engine/routing_trace.h"
#include "engine/sampler.h"
#include "gemlet/event.h"
#include "model/decoder.h"

namespace gemlet {

// How one call wants its steps watched and steered.
struct RunHooks {
  StopCheck should_stop;  // Once it returns true, the step throws a `cancelled` error.
  EventHandler on_event;  // Gets the progress of a prompt.
  const RoutingTrace* routing = nullptr;
};

// A loaded model with one sequence. It cuts work into steps, and before each one fits the expert pool into what the
// memory plan leaves.
class Runner {
 public:
  Runner(Backend& backend, const Checkpoint& checkpoint, const MemoryPlan& plan, const StopCheck& should_stop);

  std::span<const int32_t> tokens() const { return std::span(tokens_).first(cache_.length()); }

  // Keeps as much of the sequence as `prompt` starts with, short of its last token. Returns how many tokens that is.
  int keep_prefix_of(std::span<const int32_t> prompt);

  void clear() { cache_.rewind(0); }

  // Gives back the memory of streamed experts until the next step.
  void shed_experts();

  // Replaces the sequence with noise of this length, for timing.
  void fill_with_noise(int length);

  // Appends tokens, in chunks. The last is a step of its own, like every generated token, so that its logits have the
  // same bits whether or not the rest was cached. Unless `on_logits` is given, only that one gets logits.
  void read(std::span<const int32_t> tokens, const RunHooks& hooks, const std::function<void(Tensor)>& on_logits = {});

  // The token that follows the sequence.
  int32_t sample(Sampler& sampler);

  // The memory that is in use, and where.
  Stats machine_stats() const;
  std::optional<ExpertPool::Counts> expert_counts() const;

 private:
  void step(std::span<const int32_t> tokens, int logit_rows, const RunHooks& hooks,
            const std::function<void(float)>& on_progress);
  void make_room(int rows);

  Backend& backend_;
  const Config& config_;
  const MemoryPlan& plan_;
  Decoder decoder_;
  KvCache cache_;
  std::vector<int32_t> tokens_;  // Those in the cache, and after a step that failed, some more.
  int last_step_rows_ = 0;
};

}  // namespace gemlet
