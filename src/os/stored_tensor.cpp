#include "os/stored_tensor.h"

#include "base/dequantize.h"

namespace gemlet {

std::array<StoredTensor::Plane, 3> StoredTensor::planes() const {
  const uint64_t scale_bytes = format.scale_row_bytes(cols);
  return {{{data, format.row_bytes(cols)}, {scales, scale_bytes}, {biases, scale_bytes}}};
}

uint64_t StoredTensor::bytes() const {
  return (format.row_bytes(cols) + 2 * format.scale_row_bytes(cols)) * rows * count;
}

StoredTensor StoredTensor::expert(int index) const {
  StoredTensor one = *this;
  one.count = 1;
  for (Extent* extent : {&one.data, &one.scales, &one.biases}) extent->offset += extent->expert_stride * index;
  if (global_scales) one.global_scales = {global_scales, &global_scales[index]};
  return one;
}

StoredTensor StoredTensor::slice_rows(int first, int row_count) const {
  StoredTensor slice = *this;
  slice.rows = row_count;
  slice.data.offset += format.row_bytes(cols) * first;
  slice.scales.offset += format.scale_row_bytes(cols) * first;
  slice.biases.offset += format.scale_row_bytes(cols) * first;
  return slice;
}

void StoredTensor::read_values(float* out) const {
  thread_local std::array<std::vector<uint8_t>, 3> stored;  // Kept, as tables are read like this for every token.
  for (int i = 0; const Plane& plane : planes()) {
    std::vector<uint8_t>& bytes = stored[i++];
    bytes.resize(plane.row_bytes * rows);
    if (!bytes.empty()) plane.extent.file->read(plane.extent.offset, bytes);
  }
  const Matrix matrix = at(stored[0].data(), stored[1].data(), stored[2].data());
  for (int row = 0; row < rows; ++row) dequantize_row(matrix, row, out + static_cast<size_t>(row) * cols);
}

std::vector<float> StoredTensor::read_values() const {
  std::vector<float> values(static_cast<size_t>(rows) * cols);
  read_values(values.data());
  return values;
}

}  // namespace gemlet
