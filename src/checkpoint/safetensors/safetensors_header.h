#pragma once

#include <span>
#include <string>
#include <string_view>

#include "checkpoint/raw_tensor.h"

namespace gemlet {

// An array of a file that is being written.
struct ArraySpec {
  std::string name;
  std::string type;  // A safetensors dtype.
  Shape shape;
  uint64_t bytes = 0;
};

// The start of a safetensors file in which `arrays` follow in this order, from a multiple of 64 bytes. `format` names
// the framework whose conventions they follow, if any.
std::string safetensors_header(std::span<const ArraySpec> arrays, std::string_view format = {});

}  // namespace gemlet
