#include "backend/cpu/weights.h"

#include <tuple>

#include "base/dequantize.h"

namespace gemlet::cpu {

Mappings::Mappings(std::initializer_list<const StoredTensor*> tensors) {
  std::vector<std::tuple<const File*, uint64_t, uint64_t>> arrays;
  for (const StoredTensor* tensor : tensors) {
    for (const auto& [extent, row_bytes] : tensor->planes()) {
      const uint64_t bytes = extent.expert_stride * (tensor->count - 1) + row_bytes * tensor->rows;
      if (row_bytes > 0) arrays.emplace_back(extent.file.get(), extent.offset, extent.offset + bytes);
    }
  }
  std::ranges::sort(arrays);
  for (auto array = arrays.begin(); array != arrays.end();) {
    auto [file, offset, end] = *array;
    for (; array != arrays.end() && std::get<0>(*array) == file && std::get<1>(*array) <= end; ++array) {
      end = std::max(end, std::get<2>(*array));
    }
    mappings_.push_back({file, offset, end, MappedRange(*file, offset, end - offset)});
  }
}

Matrix Mappings::view(const StoredTensor& tensor) const {
  const auto find = [&](const Extent& extent) -> const uint8_t* {
    for (const Mapping& mapping : mappings_) {
      if (mapping.file == extent.file.get() && mapping.offset <= extent.offset && extent.offset < mapping.end) {
        return mapping.range.data() + (extent.offset - mapping.offset);
      }
    }
    return nullptr;
  };
  return tensor.at(find(tensor.data), find(tensor.scales), find(tensor.biases));
}

void Table::prefetch(std::span<const int32_t> ids) const {
  for (const auto& [extent, row_bytes] : stored.planes()) {
    if (row_bytes == 0) continue;
    for (const int32_t id : ids) extent.file->prefetch(extent.offset + row_bytes * id, row_bytes);
  }
}

void Table::read_row(int row, int count, float* out) const {
  StoredTensor leading = stored.slice_rows(row, 1);
  leading.cols = round_up(count, stored.format.block_values());
  leading.read_values(out);
}

void MappedMatrix::read_row(int row, int /*count*/, float* out) const { dequantize_row(matrix, row, out); }

MappedExperts::MappedExperts(const StoredExperts& stored) : mappings({&stored.gate, &stored.up, &stored.down}) {
  for (int i = 0; i < stored.gate.count; ++i) {
    experts.push_back({mappings.view(stored.gate.expert(i)), mappings.view(stored.up.expert(i)),
                       mappings.view(stored.down.expert(i))});
  }
}

}  // namespace gemlet::cpu
