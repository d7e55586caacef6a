#pragma once

#include <filesystem>

#include "checkpoint/raw_tensor.h"

namespace gemlet {

// Reads the header of a split directory's layer_XX.bin, which holds one layer's experts a block apiece. The tensors
// are stacks, named as a safetensors file would name them after `prefix`.
RawTensors read_expert_file(const std::filesystem::path& path, const std::string& prefix, int layer, int experts);

}  // namespace gemlet
