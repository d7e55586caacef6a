#pragma once

#include <array>
#include <memory>
#include <vector>

#include "base/weight_format.h"
#include "os/file.h"

namespace gemlet {

// Where one array of a tensor lies on disk. Its rows follow one another with no gaps.
struct Extent {
  std::shared_ptr<const File> file;  // Null for an array that the format does not have.
  uint64_t offset = 0;
  uint64_t expert_stride = 0;  // For a stack of experts: bytes from one expert's first row to the next expert's.
};

// A weight on disk, whichever container it came from: a scalar is [1, 1], a vector [1, n], a matrix [rows, cols], and
// a stack of experts `count` such matrices.
struct StoredTensor {
  WeightFormat format;
  int count = 1;
  int rows = 0;
  int cols = 0;
  Extent data;
  Extent scales;  // Affine alone.
  Extent biases;
  std::shared_ptr<const float[]> global_scales{};  // [count]. NVFP4 may have them.

  // One of the three arrays, and the size of a row in it.
  struct Plane {
    const Extent& extent;
    uint64_t row_bytes;
  };
  std::array<Plane, 3> planes() const;

  uint64_t bytes() const;  // Of every plane and every expert.
  float global_scale(int expert = 0) const { return global_scales ? global_scales[expert] : 1; }
  StoredTensor expert(int index) const;
  StoredTensor slice_rows(int first, int row_count) const;  // Of each expert, if it is a stack.

  // A single matrix whose planes are in memory at these addresses.
  Matrix at(const uint8_t* its_data, const uint8_t* its_scales, const uint8_t* its_biases) const {
    return {format, rows, cols, its_data, its_scales, its_biases, global_scale()};
  }

  // Reads the rows of a single matrix from disk and decodes them to [rows, cols] floats.
  void read_values(float* out) const;
  std::vector<float> read_values() const;
};

}  // namespace gemlet
