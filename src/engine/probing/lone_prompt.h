// Reading a prompt outside the engine's loop, for traces and benchmarks. The caller has the model's turn.
#pragma once

#include "engine/runner.h"
#include "gemlet/engine.h"

namespace gemlet {

struct LonePrompt {
  RunHooks hooks;
  EventHandler on_event;  // Gets the progress.
  int chunk = 1;

  // The rows from this position on go through every layer. The last one always does.
  int whole_from = std::numeric_limits<int>::max();

  // After each chunk, with the positions of its rows that did.
  std::function<void(RowRange)> on_chunk;
};

// One step, with the memory and the soft tokens that it needs. The sequences must not outlive the turn.
void step_alone(Runner& runner, std::span<const Feed> feeds, int logit_rows, const RunHooks& hooks);

// Its next `rows`, in the steps that a request would take.
void read_alone(Runner& runner, Sequence& sequence, int rows, const LonePrompt& how);

// Replaces its cache with finite noise of this length, to time decoding at depth.
void fill_with_noise(Runner& runner, Sequence& sequence, int length);

// Engine::trace.
void run_trace(Runner& runner, EncodedPrompt text, const Config& config, int chunk, const Trace& trace);

}  // namespace gemlet
