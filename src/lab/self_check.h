// Whether the kernels that a user gets compute what the plain float32 ones do, on the user's own model.
#pragma once

#include <functional>
#include <string_view>

#include "gemlet/engine.h"
#include "lab/trace/comparison.h"

namespace gemlet {

struct SelfCheck {
  int tokens = 0;
  TraceComparison comparison;  // Of the float32 path, as A, with the fast one.
};

// Reads `prompt` with `options`, and then in float32 on the CPU, with one model in memory at a time. The two traces
// wait in the folder for temporary files. `on_phase` hears what is about to be run, and `options.should_stop` can end
// any of it.
SelfCheck check_against_float32(const std::filesystem::path& model, Options options, const RawText& prompt,
                                const std::function<void(std::string_view)>& on_phase);

}  // namespace gemlet
