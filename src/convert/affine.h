#pragma once

#include <cstdint>
#include <span>

namespace gemlet {

constexpr int kAffineGroup = 64;

// Rounds whole groups of values to MLX's affine format: `bits` for each value in `codes`, and for each group a bf16
// scale and bias. Returns false if a value is infinite or not a number.
bool quantize_affine(std::span<const float> values, int bits, uint8_t* codes, uint16_t* scales, uint16_t* biases);

}  // namespace gemlet
