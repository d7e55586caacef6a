#pragma once

#include <cassert>
#include <cstddef>
#include <cstdint>

namespace gemlet {

// A run of rows, [first, first + count).
struct RowRange {
  int first = 0;
  int count = 0;

  int end() const { return first + count; }
  RowRange within(RowRange outer) const { return {first - outer.first, count}; }
  bool overlaps(RowRange other) const { return first < other.end() && other.first < end(); }
};

// A view of float32 [rows, cols] in a back end's memory. Only that back end may follow the pointer.
struct Tensor {
  float* data = nullptr;
  int rows = 0;
  int cols = 0;
  int stride = 0;  // In floats, from one row to the next.

  float* row(int index) const { return data + static_cast<ptrdiff_t>(index) * stride; }
  Tensor slice(RowRange range) const { return {row(range.first), range.count, cols, stride}; }
  Tensor columns(int first, int count) const { return {data + first, rows, count, stride}; }

  // The same values in shorter rows.
  Tensor split_rows(int width) const {
    assert(stride == cols && cols % width == 0);
    return {data, rows * (cols / width), width, width};
  }
};

// Memory of a back end, aligned to 256 bytes. Its contents start undefined.
class Buffer {
 public:
  virtual ~Buffer() = default;
  virtual uint8_t* data() const = 0;
};

// A matrix or a stack of experts, in whatever layout its back end prefers.
struct Weight {
  virtual ~Weight() = default;

  int rows = 0;  // Outputs.
  int cols = 0;  // Inputs.
};

}  // namespace gemlet
