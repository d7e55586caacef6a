// The plain float32 twin of every kernel: slow, short, and what the others are tested against.
#include <algorithm>
#include <cmath>
#include <cstring>
#include <numbers>
#include <numeric>
#include <vector>

#include "backend/cpu/instruction_sets.h"
#include "base/dequantize.h"

namespace gemlet::cpu {
namespace {

float dot(const float* a, const float* b, int count) { return std::inner_product(a, a + count, b, 0.0F); }

const float* floats(const uint8_t* bytes) { return reinterpret_cast<const float*>(bytes); }

size_t prepared_bytes(int rows, int cols) { return sizeof(float) * rows * cols; }

void prepare(const float* values, int row, int cols, uint8_t* prepared) {
  std::memcpy(prepared + prepared_bytes(row, cols), values, sizeof(float) * cols);
}

void multiply(const Outputs& outputs, const uint8_t* prepared, int rows, uint8_t* /*scratch*/) {
  const auto& [weight, first, count, out, stride] = outputs;
  std::vector<float> decoded(weight->cols);
  for (int i = 0; i < count; ++i) {
    dequantize_row(*weight, first + i, decoded.data());
    for (int row = 0; row < rows; ++row) {
      out[row * stride + i] = dot(floats(prepared + prepared_bytes(row, weight->cols)), decoded.data(), weight->cols);
    }
  }
}

ProductKernel product(const WeightFormat& /*format*/, bool /*many_rows*/) {
  return {prepared_bytes, prepare, multiply, kMaxOutputsPerCall};
}

void normalize(const float* x, const float* weight, float epsilon, int count, float* out) {
  const float factor = 1 / std::sqrt(dot(x, x, count) / static_cast<float>(count) + epsilon);
  for (int i = 0; i < count; ++i) out[i] = x[i] * factor * (weight ? weight[i] : 1);
}

void gelu_times(const float* gate, const float* factor, int count, float* out) {
  for (int i = 0; i < count; ++i) {
    const float x = gate[i];
    const float inner = std::sqrt(2 / std::numbers::pi_v<float>) * (x + 0.044715F * x * x * x);
    out[i] = 0.5F * x * (1 + std::tanh(inner)) * factor[i];
  }
}

void add_scaled(const float* x, float factor, int count, float* out) {
  for (int i = 0; i < count; ++i) out[i] += x[i] * factor;
}

void to_cache_type(const float* x, int count, uint8_t* out) { std::memcpy(out, x, sizeof(float) * count); }

void attend(const SoftmaxState& state, const KeyBlock& block) {
  for (int q = 0; q < state.count; ++q) {
    const ptrdiff_t at = static_cast<ptrdiff_t>(q) * state.head_dim;
    for (int k = std::max(0, block.first_seen[q]); k < std::min(block.count, block.end_seen[q]); ++k) {
      const float score = dot(state.queries + at, floats(block.keys[k]), state.head_dim);
      const float highest = std::max(state.highest[q], score);
      const float fade = std::exp(state.highest[q] - highest);
      const float weight = std::exp(score - highest);
      state.highest[q] = highest;
      state.total[q] = state.total[q] * fade + weight;
      for (int i = 0; i < state.head_dim; ++i) {
        state.weighted[at + i] = state.weighted[at + i] * fade + weight * floats(block.values[k])[i];
      }
    }
  }
}

}  // namespace

namespace plain {
extern const TowerKernels kTowerKernels;
}

const Kernels plain::kKernels = {"plain",    sizeof(float), product, normalize,     gelu_times,
                                 add_scaled, to_cache_type, attend,  &kTowerKernels};

}  // namespace gemlet::cpu
