// The towers' kernels in scalar float32. A packed row is just its floats.
#include <algorithm>
#include <cmath>
#include <cstring>
#include <numeric>

#include "backend/cpu/tower_kernels.h"
#include "base/dequantize.h"

namespace gemlet::cpu::plain {
namespace {

const float* row_of(const PackedRows& packed, ptrdiff_t row) {
  return reinterpret_cast<const float*>(packed.data) + row * packed.cols;
}

float times_row(const float* x, const PackedRows& packed, int row) {
  return std::transform_reduce(x, x + packed.cols, row_of(packed, row), 0.0F);
}

size_t packed_bytes(int cols) { return sizeof(float) * cols; }

void pack(const float* values, int cols, uint8_t* out) { std::memcpy(out, values, packed_bytes(cols)); }

size_t scratch_bytes(int cols, int /*outputs*/) { return packed_bytes(cols); }

void multiply(const PackedProduct& product, uint8_t* scratch) {
  auto* weights = reinterpret_cast<float*>(scratch);
  for (int i = 0; i < product.count; ++i) {
    dequantize_row(*product.weight, product.first + i, weights);
    for (int row = 0; row < product.in.rows; ++row) {
      product.out[row * product.stride + i] =
          std::clamp(times_row(weights, product.in, row), product.least, product.most);
    }
  }
}

void attend(const PackedHead& head, uint8_t* scratch) {
  auto* const scores = reinterpret_cast<float*>(scratch);
  float* const end = scores + head.keys.rows;
  for (int index = 0; index < head.count; ++index) {
    float* query = head.queries + index * head.stride;
    for (int key = 0; key < head.keys.rows; ++key) {
      const bool is_seen = head.window == 0 || std::abs(head.first_position + index - key) < head.window;
      scores[key] = is_seen ? times_row(query, head.keys, key) : -INFINITY;
    }
    const float highest = *std::max_element(scores, end);
    std::transform(scores, end, scores, [highest](float score) { return std::exp(score - highest); });
    const float total = std::reduce(scores, end);
    for (int i = 0; i < head.values.rows; ++i) query[i] = times_row(scores, head.values, i) / total;
  }
}

void sigmoid_times(const float* gate, const float* factor, int count, float* out) {
  for (int i = 0; i < count; ++i) out[i] = factor[i] / (1 + std::exp(-gate[i]));
}

}  // namespace

extern const TowerKernels kTowerKernels = {packed_bytes, pack, scratch_bytes, multiply, attend, sigmoid_times};

}  // namespace gemlet::cpu::plain
