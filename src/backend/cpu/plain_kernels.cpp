// The plain float32 twin of every kernel: slow, short, and what the others are tested against.
#include <algorithm>
#include <cmath>
#include <cstring>
#include <numbers>
#include <numeric>
#include <vector>

#include "backend/cpu/instruction_sets.h"
#include "backend/kv_layout.h"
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

ProductKernel encoder_product(const WeightFormat& format) { return product(format, true); }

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

void add_combination(const float* weights, int rank, const uint16_t* halves, float scale, int count, float* out) {
  for (int i = 0; i < count; ++i) {
    float sum = 0;
    for (int k = 0; k < rank; ++k) {
      sum += weights[k] *
             f16_to_float(halves[(i / kCombinedOutputs * rank + k) * kCombinedOutputs + i % kCombinedOutputs]);
    }
    out[i] += sum * scale;
  }
}

void to_cache_type(const float* x, int count, uint8_t* out) { std::memcpy(out, x, sizeof(float) * count); }

std::vector<float> unpacked(const uint8_t* head, int count, int bits) {
  if (bits == 16) return {floats(head), floats(head) + count};
  const ptrdiff_t words = ptrdiff_t{2} * bits;
  std::vector<float> values;
  for (const uint8_t* group = head; std::ssize(values) < count; group += kv_group_bytes(bits)) {
    const float scale = bf16_to_float(load_unaligned<uint16_t>(group + 4 * words));
    const float offset = bf16_to_float(load_unaligned<uint16_t>(group + 4 * words + 2));
    for (int i = 0; i < kKvGroup; ++i) {
      const uint32_t code = load_unaligned<uint32_t>(group + 4 * (i % words)) >> (i / words * bits) & ((1 << bits) - 1);
      values.push_back(static_cast<float>(code) * scale + offset);
    }
  }
  return values;
}

void attend(const SoftmaxState& state, const KeyBlock& block) {
  for (int k = 0; k < block.count; ++k) {
    const std::vector<float> key = unpacked(block.keys[k], state.head_dim, block.bits);
    const std::vector<float> value = unpacked(block.values[k], state.head_dim, block.bits);
    for (int q = 0; q < state.count; ++q) {
      if (k < block.first_seen[q] || k >= block.end_seen[q]) continue;
      const ptrdiff_t at = static_cast<ptrdiff_t>(q) * state.head_dim;
      const float score = dot(state.queries + at, key.data(), state.head_dim);
      const float highest = std::max(state.highest[q], score);
      const float fade = std::exp(state.highest[q] - highest);
      const float weight = std::exp(score - highest);
      state.highest[q] = highest;
      state.total[q] = state.total[q] * fade + weight;
      for (int i = 0; i < state.head_dim; ++i) {
        state.weighted[at + i] = state.weighted[at + i] * fade + weight * value[i];
      }
    }
  }
}

}  // namespace

namespace plain {
extern const TowerKernels kTowerKernels;
}

const Kernels plain::kKernels = {"plain",    sizeof(float),   product,       encoder_product, normalize,     gelu_times,
                                 add_scaled, add_combination, to_cache_type, attend,          &kTowerKernels};

}  // namespace gemlet::cpu
