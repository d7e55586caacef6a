#pragma once

#include "backend/cpu/kernels.h"
#include "backend/cpu/simd/vectors.h"

namespace gemlet::cpu::GEMLET_ISA::elementwise {

// Reads and writes the vector at `index` of any array, or as much of it as the arrays have.
template <bool kWhole>
struct Cursor {
  int index;
  int lanes;

  GEMLET_INLINE Floats read(const float* array) const {
    Floats values{};
    __builtin_memcpy(&values, array + index, sizeof(float) * (kWhole ? kLanes : lanes));
    return values;
  }

  GEMLET_INLINE void write(float* array, Floats values) const {
    __builtin_memcpy(array + index, &values, sizeof(float) * (kWhole ? kLanes : lanes));
  }
};

template <class Work>
GEMLET_INLINE void for_each_vector(int count, Work work) {
  int index = 0;
  for (; index + kLanes <= count; index += kLanes) work(Cursor<true>{index, kLanes});
  if (index < count) work(Cursor<false>{index, count - index});
}

inline void normalize(const float* x, const float* weight, float epsilon, int count, float* out) {
  // Four sums take turns, so that an addition need not wait for the last.
  Floats sums[4] = {};
  const int in_turns = count / (4 * kLanes) * (4 * kLanes);
  for (const float* next = x; next != x + in_turns;) {
    GEMLET_UNROLL for (Floats& sum : sums) {
      sum = fma(load<Floats>(next), load<Floats>(next), sum);
      next += kLanes;
    }
  }
  Floats squares = (sums[0] + sums[1]) + (sums[2] + sums[3]);
  for_each_vector(count - in_turns,
                  [&](auto at) GEMLET_INLINE_LAMBDA { squares += at.read(x + in_turns) * at.read(x + in_turns); });
  const float factor = 1 / __builtin_sqrtf(sum_of(squares) / static_cast<float>(count) + epsilon);
  for_each_vector(count, [&](auto at) GEMLET_INLINE_LAMBDA {
    at.write(out, at.read(x) * factor * (weight ? at.read(weight) : splat(1.0F)));
  });
}

inline void add_scaled(const float* x, float factor, int count, float* out) {
  for_each_vector(count,
                  [&](auto at) GEMLET_INLINE_LAMBDA { at.write(out, fma(at.read(x), splat(factor), at.read(out))); });
}

inline void add_combination(const float* weights, int rank, const uint16_t* halves, float scale, int count,
                            float* out) {
  constexpr int kHalvesAhead = 1024;
  for (int first = 0; first < count; first += kCombinedOutputs) {
    Floats sums[kCombinedOutputs / kLanes] = {};
    for (int k = 0; k < rank; ++k) {
      __builtin_prefetch(halves + kHalvesAhead);
      __builtin_prefetch(halves + kHalvesAhead + kCombinedOutputs / 2);
      GEMLET_UNROLL for (Floats& sum : sums) {
        sum = fma(splat(weights[k]), from_f16(load<Shorts>(halves)), sum);
        halves += kLanes;
      }
    }
    float block[kCombinedOutputs];
    GEMLET_UNROLL for (ptrdiff_t i = 0; i < kCombinedOutputs / kLanes; ++i) store(block + i * kLanes, sums[i]);
    add_scaled(block, scale, lesser(kCombinedOutputs, count - first), out + first);
  }
}

// The tanh form of GELU is x / (1 + exp(-2 sqrt(2 / pi) (x + 0.044715 x³))).
inline void gelu_times(const float* gate, const float* factor, int count, float* out) {
  for_each_vector(count, [&](auto at) GEMLET_INLINE_LAMBDA {
    const Floats x = at.read(gate);
    // The bound keeps the quotient from being subnormal, which is slow, long after it has ceased to matter.
    const Floats exponent = lesser(splat(40.0F), x * fma(x * x, splat(-1.59576912F * 0.044715F), splat(-1.59576912F)));
    at.write(out, x / (1 + exp(exponent)) * at.read(factor));
  });
}

}  // namespace gemlet::cpu::GEMLET_ISA::elementwise
