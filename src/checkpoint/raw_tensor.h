#pragma once

#include <map>
#include <optional>
#include <string>
#include <vector>

#include "os/stored_tensor.h"

namespace gemlet {

using Shape = std::vector<int64_t>;  // Outermost first.

// An array as a header lists it, before anything is known of its part in the model.
struct RawTensor {
  std::string type;                  // In the container's words: "BF16", "U32", "IQ1_S".
  std::optional<Encoding> encoding;  // If the type is one of ours.
  Shape shape;
  Extent extent;       // Its stride is 0 unless there are gaps between the experts.
  uint64_t bytes = 0;  // Of one expert if there are gaps. 0 in a GGUF if the type is not ours.
};

using RawTensors = std::map<std::string, RawTensor>;  // By the names in the file.

// "[2, 3]"
std::string describe_shape(const Shape& shape);

// Writers differ on whether a scalar is [], [1] or [1, 1].
Shape without_leading_ones(const Shape& shape);

// The product of the dimensions, or a refusal if that is absurd.
uint64_t count_values(const std::string& name, const RawTensor& tensor);

// Refuses a file in which any of `tensors`, which are all its own, runs past the end or into another.
void check_extents(const File& file, const RawTensors& tensors);

// Adds the tensors of one more file of the same model.
void add_tensors(RawTensors& all, RawTensors more);

}  // namespace gemlet
