#pragma once

#include <filesystem>
#include <memory>

#include "model/towers/encoder.h"

namespace gemlet {

// An exported vision tower, run on the CPU by ONNX Runtime. It is loaded whole or not at all, and cannot be cancelled
// in mid-picture.
std::unique_ptr<ImageEncoder> make_onnx_encoder(const std::filesystem::path& path, int hidden, int threads);

}  // namespace gemlet
