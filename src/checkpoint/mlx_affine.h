#pragma once

#include "checkpoint/model_tensors.h"
#include "checkpoint/settings.h"

namespace gemlet {

// The section of a config.json that says how MLX quantised the model; empty if it did not. Every other method of
// quantising is refused.
Settings read_mlx_quantization(const Settings& root);

// Takes `module`.weight, .scales and .biases, which stand for a matrix or a stack of this shape.
StoredTensor take_mlx_module(TensorSource& source, const Settings& quantization, const std::string& module,
                             const Shape& shape);

}  // namespace gemlet
