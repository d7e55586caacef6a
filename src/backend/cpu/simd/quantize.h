// Input rows to int8.
#pragma once

#include "backend/cpu/simd/vectors.h"

namespace gemlet::cpu::GEMLET_ISA {

// The inputs that share one scale: a block of 32, or two blocks where the weights' scales cover as much.
template <class Traits>
struct QuantizedInputs {
  static constexpr int kCount = Traits::kRun > 32 ? Traits::kRun : 32;
  static constexpr int kRuns = kCount / Traits::kRun;

  int8_t codes[kCount];  // In the order of the weights' codes.
  float scale;

  // For each run of weights: the sum of its rounded inputs, which the weights' offset multiplies; or, for a format
  // without offsets, that sum times minus its zero code.
  float sums[kRuns];
};

// The low byte of each of sixteen lanes.
GEMLET_INLINE Bytes16 low_bytes(const Floats (&vectors)[16 / kLanes]) {
#if GEMLET_VECTOR_BITS == 512 && !defined(GEMLET_EMULATED)
  return as<Bytes16>(_mm512_cvtepi32_epi8(raw(vectors[0])));
#else
  Words4 packed{};
  GEMLET_UNROLL for (int quad = 0; quad < 4; ++quad) {
    packed |= (as<Words4>(quad_of(vectors[quad / kQuads], quad % kQuads)) & 0xff) << (8 * quad);
  }
  return look_up(as<Bytes16>(packed), Bytes16{0, 4, 8, 12, 1, 5, 9, 13, 2, 6, 10, 14, 3, 7, 11, 15});
#endif
}

template <class Traits>
GEMLET_INLINE void quantize(const float* values, QuantizedInputs<Traits>& out) {
  constexpr int kSixteens = QuantizedInputs<Traits>::kCount / 16;

  // Compared as integers, a NaN is the largest, and so reaches the result through the scale.
  Ints magnitudes{};
  GEMLET_UNROLL for (int i = 0; i < 16 * kSixteens; i += kLanes) {
    magnitudes = greater(magnitudes, load<Ints>(values + i) & 0x7fffffff);
  }
  const auto largest = as<float>(max_of(magnitudes));
  out.scale = largest / 127;
  const float inverse = largest > 1e-30F ? 127 / largest : 0;

  Bytes16 bytes[kSixteens];
  Words sums[QuantizedInputs<Traits>::kRuns] = {};
  GEMLET_UNROLL for (int i = 0; i < kSixteens; ++i) {
    Floats rounded[16 / kLanes];
    GEMLET_UNROLL for (Floats& vector : rounded) {
      vector = load<Floats>(values) * inverse + 0x1.8p23F;  // Leaves the nearest integer in the low bits.
      sums[16 * i / Traits::kRun] += as<Words>(vector);
      values += kLanes;
    }
    bytes[i] = low_bytes(rounded);
  }

  GEMLET_UNROLL for (int i = 0; i < kSixteens; i += 2) {
    const Bytes16 a = bytes[i];
    const Bytes16 b = bytes[i + 1];
    const Bytes16 evens = __builtin_shufflevector(a, b, 0, 2, 4, 6, 8, 10, 12, 14, 16, 18, 20, 22, 24, 26, 28, 30);
    const Bytes16 odds = __builtin_shufflevector(a, b, 1, 3, 5, 7, 9, 11, 13, 15, 17, 19, 21, 23, 25, 27, 29, 31);
    store(out.codes + 16 * i, Traits::kEvensFirst ? evens : a);
    store(out.codes + 16 * i + 16, Traits::kEvensFirst ? odds : b);
  }
  GEMLET_UNROLL for (int run = 0; run < QuantizedInputs<Traits>::kRuns; ++run) {
    const auto sum = static_cast<int16_t>(sum_of(sums[run]));
    out.sums[run] = out.scale * static_cast<float>(sum * (Traits::kOffsets ? 1 : -Traits::kZero));
  }
}

}  // namespace gemlet::cpu::GEMLET_ISA
