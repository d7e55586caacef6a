#pragma once

#include <functional>

#include "engine/runner.h"
#include "engine/setup.h"
#include "gemlet/engine.h"

namespace gemlet {

enum class BenchmarkPart { untimed, prefill, decode };

// Engine::bench. It asks for the runner only once the benchmark is known to make sense, and calls `on_end` after each
// part.
Stats run_benchmark(
    const Benchmark& benchmark, const Setup& setup, const std::function<Runner&()>& load, const EventHandler& on_event,
    const std::function<void(BenchmarkPart)>& on_end = [](BenchmarkPart) {});

}  // namespace gemlet
