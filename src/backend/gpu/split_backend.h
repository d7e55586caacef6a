#pragma once

#include <memory>
#include <vector>

#include "backend/backend.h"

namespace gemlet {

using LayerMatrices = std::vector<StoredTensor>;

// A GPU with the matrices of some layers left in the host's memory. Products of a few rows with those run on the CPU.
// For more rows, the layer is streamed to the GPU, which computes them.
//
// Everything else stays on the GPU, those layers' caches and attention included. So a long context costs the CPU
// nothing, and no keys have to cross the link or change their layout. Both back ends must outlive the result.
std::unique_ptr<Backend> make_split_backend(Backend& gpu, Backend& cpu, std::vector<LayerMatrices> cpu_layers);

}  // namespace gemlet
