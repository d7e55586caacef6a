// Reading a prompt outside the scheduler's batch, for traces and benchmarks.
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

// Appends the next `feed.rows` of a text, in the steps that a request would take.
void read_alone(Runner& runner, const Feed& feed, const LonePrompt& how);

// Engine::trace.
void run_trace(Runner& runner, const EncodedPrompt& text, const Config& config, int chunk, const Trace& trace);

}  // namespace gemlet
