#pragma once

#include <functional>

#include "engine/runner.h"
#include "engine/setup.h"
#include "gemlet/engine.h"

namespace gemlet {

// Engine::bench. It asks for the runner only once the benchmark is known to make sense.
Stats run_benchmark(const Benchmark& benchmark, const Setup& setup, const std::function<Runner&()>& load,
                    const EventHandler& on_event);

}  // namespace gemlet
