#pragma once

#include <cstdint>
#include <span>

#include "base/weight_format.h"

namespace gemlet {

// The values that share a scale in Q4_0, for which Google's QAT weights were trained.
constexpr int kTrainedGroup = 32;

// Whether each group of kTrainedGroup values is a scale times integers from -8 to 7, but for rounding to bf16.
bool lies_on_trained_grid(std::span<const float> values);

// Rounds whole groups of values to an affine format of MLX: its codes, and for each group a bf16 scale and bias. Groups
// of kTrainedGroup that lie on such a grid keep it, from 4 bits up. Returns false if a value is infinite or not a
// number.
bool quantize_affine(std::span<const float> values, const WeightFormat& format, uint8_t* codes, uint16_t* scales,
                     uint16_t* biases);

}  // namespace gemlet
