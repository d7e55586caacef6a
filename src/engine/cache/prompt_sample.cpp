#include "engine/cache/prompt_sample.h"

#include <algorithm>
#include <cmath>
#include <utility>

#include "base/dequantize.h"

namespace gemlet {
namespace {

// The error of a row that rounding explains in the first full layer, and how much more it does in the later ones. On a
// trained model in Q4_0, two releases differed by 3% in the first and 9% in the last, and with a cache of 4 bits by 18%
// and 38%.
double error_of_rounding(const KvLayout& layout) {
  return std::ranges::count(layout.layers(), 4, &KvLayout::Layer::bits) > 0 ? 0.3 : 0.1;
}
constexpr double kErrorOfDepth = 0.2;

// A group's codes are decoded in the order that they are stored in, which is the same for both samples.
void append_head(std::span<const uint8_t> head, int bits, int value_bytes, std::vector<float>& out) {
  const auto append = [&](const Matrix& row) {
    out.resize(out.size() + row.cols);
    dequantize_row(row, 0, out.data() + out.size() - row.cols);
  };
  const int size = static_cast<int>(head.size());
  if (bits == 16)
    return append({{value_bytes == 2 ? Encoding::f16 : Encoding::f32}, 1, size / value_bytes, head.data()});
  for (int at = 0; at < size; at += kv_group_bytes(bits)) {
    const uint8_t* scale = &head[at + kKvGroup * bits / 8];
    append({{Encoding::affine, bits, kKvGroup, Encoding::bf16}, 1, kKvGroup, &head[at], scale, scale + 2});
  }
}

// The length of the difference over that of `own`; infinite if either holds a NaN.
double error_of_row(std::span<const float> own, std::span<const float> other) {
  double difference = 0;
  double length = 0;
  for (size_t i = 0; i < own.size(); ++i) {
    difference += std::pow(own[i] - other[i], 2);
    length += std::pow(own[i], 2);
  }
  if (std::isnan(difference)) return INFINITY;
  return difference == 0 ? 0 : std::sqrt(difference / length);
}

}  // namespace

PromptSample::PromptSample(const KvCache& cache, const KvLayout& layout, RowRange positions, Backend& backend)
    : tolerance_(error_of_rounding(layout)) {
  for (const KvLayout::Layer& layer : layout.layers()) {
    if (layer.window > 0) continue;
    Layer& copy = layers_.emplace_back(positions.count);
    const auto add_heads = [&](uint64_t place, size_t head_bytes) {
      std::vector<uint8_t> bytes(head_bytes);
      for (int row = 0; row < positions.count && head_bytes > 0; ++row) {
        const int position = positions.first + row;
        for (int head = 0; head < layer.kv_heads; ++head) {
          const size_t slot = head * kKvBlockTokens + position % kKvBlockTokens;
          backend.read_aside(bytes.data(), cache.block_at(kFullKv, position) + place + slot * head_bytes, head_bytes);
          append_head(bytes, layer.bits, layout.value_bytes(), copy[row]);
        }
      }
    };
    add_heads(layer.place.keys, layer.head.keys);
    add_heads(layer.place.values, layer.head.values);
  }
}

// It takes the median, since rounding can tip a router to another expert, which moves that one row far.
bool PromptSample::agrees_with(const PromptSample& other) const {
  for (size_t index = 0; index < layers_.size(); ++index) {
    const Layer& own = layers_[index];
    const double limit = tolerance_ + (index > 0 ? kErrorOfDepth : 0);
    size_t close = 0;
    for (size_t row = 0; row < own.size(); ++row) {
      close += error_of_row(own[row], other.layers_[index][row]) <= limit ? 1 : 0;
    }
    if (2 * close <= own.size()) return false;
  }
  return !layers_.empty();
}

}  // namespace gemlet
