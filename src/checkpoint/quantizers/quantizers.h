// Weights in safetensors files, as each quantiser stores them. A file may mix layouts, so a weight's own tensors decide
// which it has.
#pragma once

#include "checkpoint/metadata.h"
#include "checkpoint/model_tensors.h"

namespace gemlet {

// The section of a config.json that says how the model was quantised; empty if it was not. A method that gemlet does
// not read is refused.
Metadata read_quantization(const Metadata& root);

// "compressed-tensors" or "ModelOpt" if `quantization` is theirs. Otherwise empty.
std::string_view quantizer_name(const Metadata& quantization);

// Below, `name` is what a weight is called when it is not quantised, such as "MODULE.weight".

// The tensor that holds its values or its codes.
std::string codes_name(const TensorSource& source, const std::string& name);

inline bool has_weight(const TensorSource& source, const std::string& name) {
  return source.has(codes_name(source, name));
}

bool is_mlx_weight(const TensorSource& source, const std::string& name);

// Takes all the tensors that stand for a weight of this shape.
StoredTensor take_weight(TensorSource& source, const Metadata& quantization, const std::string& name,
                         const Shape& shape);

// The two halves of take_weight: for MLX's `module`.weight, .scales and .biases, and for the `name`_scale of
// compressed-tensors and ModelOpt.
StoredTensor take_mlx_module(TensorSource& source, const Metadata& quantization, const std::string& module,
                             const Shape& shape);
StoredTensor take_scaled_weight(TensorSource& source, const Metadata& quantization, const std::string& name,
                                const Shape& shape);

}  // namespace gemlet
