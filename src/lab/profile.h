// Where the time of a benchmark goes.
#pragma once

#include "backend/profiler.h"
#include "gemlet/engine.h"

namespace gemlet {

struct PhaseProfile {
  double seconds = 0;       // Of wall time, which the ops do not quite fill.
  std::vector<OpTime> ops;  // Slowest first.

  // Sampling, the host's work between the ops, and the profiler's own.
  double other_seconds() const;
};

struct Profile {
  Stats stats;
  PhaseProfile prefill;
  PhaseProfile decode;
  std::vector<std::string> notes;  // As Engine::notes.
};

// As Engine::bench, on a model that is loaded for the purpose.
Profile profile_benchmark(const std::filesystem::path& model, const Options& options, const Benchmark& benchmark,
                          const EventHandler& on_event);

}  // namespace gemlet
