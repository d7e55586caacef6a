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
double error_of_rounding(const Config& config) {
  return std::ranges::count(config.layers, 4, &LayerConfig::kv_bits) > 0 ? 0.3 : 0.1;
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

PromptSample::PromptSample(const KvCache& cache, const Config& config, RowRange positions, Backend& backend)
    : tolerance_(error_of_rounding(config)) {
  for (int index = 0; index < config.kv_owner_count(); ++index) {
    const LayerConfig& layer = config.layers[index];
    if (layer.window > 0) continue;
    Layer& copy = layers_.emplace_back(positions.count);
    const KvRows& held = cache.layer(index);
    const auto add_heads = [&](const uint8_t* start, size_t head_bytes) {
      std::vector<uint8_t> bytes(head_bytes * positions.count);
      for (size_t head = 0; std::cmp_less(head, layer.kv_heads); ++head) {
        backend.read(bytes.data(), start + (head * held.capacity + positions.first) * head_bytes, bytes.size());
        for (size_t row = 0; row < copy.size(); ++row) {
          append_head(std::span(bytes).subspan(row * head_bytes, head_bytes), layer.kv_bits,
                      cache.traits().kv_value_bytes, copy[row]);
        }
      }
    };
    const HeadBytes head = kv_head_bytes(layer, cache.traits());
    add_heads(held.keys, head.keys);
    if (head.values > 0) add_heads(held.values, head.values);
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
