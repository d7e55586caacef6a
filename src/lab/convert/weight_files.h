// The three kinds of file that hold converted weights.
#pragma once

#include "lab/convert/transcoder.h"

namespace gemlet {

// The modules' names start with `prefix`.
void write_safetensors(const std::filesystem::path& path, const Contents& contents, const std::string& prefix,
                       Transcoder& transcoder);

// A split directory's layer_XX.bin, from one layer's down, gate and up stacks, in that order.
void write_expert_file(const std::filesystem::path& path, int layer, std::span<const TextModule, 3> stacks,
                       Transcoder& transcoder);

// A NumPy array, from a module whose format is F32.
void write_npy(const std::filesystem::path& path, const TextModule& module, Transcoder& transcoder);

}  // namespace gemlet
