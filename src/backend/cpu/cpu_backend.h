#pragma once

#include <memory>
#include <string_view>

#include "backend/backend.h"
#include "backend/cpu/kernels.h"

namespace gemlet {

// `isa` and `threads` are as in Options.
std::unique_ptr<Backend> make_cpu_backend(std::string_view isa, int threads);
std::unique_ptr<Backend> make_cpu_backend(const cpu::Kernels& kernels, int threads);

}  // namespace gemlet
