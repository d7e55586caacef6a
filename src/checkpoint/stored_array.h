#pragma once

#include <span>
#include <string>

#include "checkpoint/raw_tensor.h"
#include "os/pages.h"

namespace gemlet {

// An array of a trace, or a table for an outside decoder, on disk. Its type goes by its safetensors name.
struct StoredArray : RawTensor {
  bool column_major = false;
};

// Of one value; 0 for a type that traces cannot have.
int element_bytes(const std::string& type);

// Reads the header of a NumPy file.
StoredArray open_npy(const std::filesystem::path& path);

// The rows of an array, in whichever of the usual shapes another engine saved them: [rows, width], flat, with a batch
// of one in front, [rows, heads, head size], or [heads, rows, head size].
class ArrayRows {
 public:
  static int64_t natural_width(const StoredArray& array);
  static bool has_rows_of(const StoredArray& array, int64_t width);

  // The array must have rows of this width.
  ArrayRows(const StoredArray& array, int64_t width);

  int64_t rows() const { return rows_; }
  void read(int64_t row, std::span<float> out) const;

 private:
  int64_t stored_index(int64_t index) const;

  Shape shape_;  // Less any leading ones.
  bool column_major_;
  int element_bytes_;
  float (*decode_)(const uint8_t*);
  MappedRange bytes_;
  int64_t rows_;
  int64_t run_;  // How many values of a row lie together: all of them, or one head's.
};

}  // namespace gemlet
