#pragma once

#include <memory>
#include <string_view>

#include "backend/backend.h"
#include "backend/cpu/kernels.h"

namespace gemlet {

// `isa` and `threads` are as in Options. `driver_bytes` are what a GPU's driver holds in the process, though unused.
std::unique_ptr<Backend> make_cpu_backend(std::string_view isa, int threads, uint64_t driver_bytes = 0);
std::unique_ptr<Backend> make_cpu_backend(const cpu::Kernels& kernels, int threads, uint64_t driver_bytes = 0);

// One whose ops come in bursts, between those of a GPU.
std::unique_ptr<Backend> make_cpu_backend_beside_gpu(std::string_view isa, int threads);

}  // namespace gemlet
