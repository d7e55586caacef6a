#include "checkpoint/raw_tensor.h"

#include <fmt/format.h>
#include <fmt/ranges.h>

#include <algorithm>

#include "checkpoint/limits.h"
#include "checkpoint/model_file.h"

namespace gemlet {

std::string describe_shape(const Shape& shape) { return fmt::format("[{}]", fmt::join(shape, ", ")); }

Shape without_leading_ones(const Shape& shape) {
  return {std::ranges::find_if(shape, [](int64_t size) { return size != 1; }), shape.end()};
}

uint64_t count_values(const std::string& name, const RawTensor& tensor) {
  int64_t values = 1;
  for (const int64_t size : tensor.shape) {
    if (size < 0 || __builtin_mul_overflow(values, size, &values) || values > limits::kFileOffset.most) {
      refuse_damaged(tensor.extent.file->path(), "its header gives tensor {} the impossible shape {}", printable(name),
                     printable(describe_shape(tensor.shape)));
    }
  }
  return values;
}

void check_extents(const File& file, const RawTensors& tensors) {
  std::vector<const RawTensors::value_type*> in_order;
  for (const auto& entry : tensors) in_order.push_back(&entry);
  std::ranges::sort(in_order, {},
                    [](auto* entry) { return std::pair(entry->second.extent.offset, entry->second.bytes); });

  uint64_t end = 0;
  std::string_view previous;
  for (const auto* entry : in_order) {
    const auto& [name, tensor] = *entry;
    if (tensor.bytes > 0 && tensor.extent.offset < end) {
      refuse_damaged(file.path(), "its header makes tensors {} and {} overlap", printable(previous), printable(name));
    }
    end = std::max(end, tensor.extent.offset + tensor.bytes);
    previous = name;
  }
  require_length(file, end, "tensor " + printable(previous));
}

void add_tensors(RawTensors& all, RawTensors more) {
  all.merge(more);
  if (more.empty()) return;
  const auto& [name, tensor] = *more.begin();
  refuse(tensor.extent.file->path(),
         "tensor {} is also in {}; the files are of different models, so download them again", printable(name),
         all.at(name).extent.file->path().string());
}

}  // namespace gemlet
