#include "backend/trial_bench.h"

#include <algorithm>
#include <cmath>

#include "base/dequantize.h"

namespace gemlet {

Tensor TrialBench::draw(int rows, int cols, float size) {
  std::vector<float> values(static_cast<size_t>(rows) * cols);
  for (float& value : values) value = std::uniform_real_distribution(-size, size)(random_);
  return {send(values), rows, cols, cols};
}

Tensor TrialBench::blank(int rows, int cols) {
  return {send(std::vector<float>(static_cast<size_t>(rows) * cols, NAN)), rows, cols, cols};
}

StoredTensor TrialBench::draw_weights(const WeightFormat& format, int rows, int cols, int count) {
  StoredTensor tensor{format, count, rows, cols};
  std::vector<float> values(format.block_values());
  const int size = format.block_values();
  const std::array block_bytes = {format.row_bytes(size), format.scale_row_bytes(size), format.scale_row_bytes(size)};
  const uint64_t blocks = static_cast<uint64_t>(count) * rows * cols / size;

  std::vector<uint8_t> bytes(tensor.bytes());
  const std::array starts = {uint64_t{0}, blocks * block_bytes[0], blocks * (block_bytes[0] + block_bytes[1])};
  const float largest = format.encoding == Encoding::nvfp4 ? 4096 : 1;  // Its scales are seldom small.
  for (uint64_t block = 0; block < blocks;) {
    const auto plane = [&](int i) { return bytes.data() + starts[i] + block * block_bytes[i]; };
    for (int i = 0; i < 3; ++i)
      std::generate_n(plane(i), block_bytes[i], [&] { return static_cast<uint8_t>(random_()); });
    dequantize_row({format, 1, size, plane(0), plane(1), plane(2)}, 0, values.data());
    const auto is_below = [&](float bound) {
      return std::ranges::all_of(values, [bound](float value) { return std::abs(value) < bound; });
    };
    if (is_below(largest) && !is_below(1e-6F)) ++block;
  }

  const auto file = std::make_shared<File>(std::vector<File::Source>(), bytes.size(),
                                           [bytes](uint64_t offset, std::span<uint8_t> out, Caching /*caching*/) {
                                             std::copy_n(bytes.data() + offset, out.size(), out.begin());
                                           });
  for (int i = 0; Extent * extent : {&tensor.data, &tensor.scales, &tensor.biases}) {
    if (block_bytes[i] > 0) *extent = {file, starts[i], blocks / count * block_bytes[i]};
    ++i;
  }
  if (format.encoding == Encoding::nvfp4) {
    const std::shared_ptr<float[]> scales(new float[count]);
    std::fill_n(scales.get(), count, 1 / largest);
    tensor.global_scales = scales;
  }
  return tensor;
}

void TrialBench::keep(Tensor tensor, int width) {
  std::vector<float> values(static_cast<size_t>(tensor.rows) * tensor.cols);
  backend.read(values.data(), tensor.data, sizeof(float) * values.size());
  const ptrdiff_t step = width > 0 ? width : std::ssize(values);
  for (auto first = values.begin(); first != values.end(); first += step) results.emplace_back(first, first + step);
}

void TrialBench::keep(const int32_t* ids, int count) {
  std::vector<int32_t> values(count);
  backend.read(values.data(), ids, sizeof(int32_t) * count);
  for (const int32_t id : values) results.push_back({static_cast<float>(id)});
}

}  // namespace gemlet
