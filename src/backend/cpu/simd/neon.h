// The operations that need an intrinsic, for 64-bit Arm. x86.h says what each does.
#pragma once

#include <arm_neon.h>

#include "backend/cpu/simd/types.h"

namespace gemlet::cpu::GEMLET_ISA {

template <class Vector>
GEMLET_INLINE void pin(Vector& value) {
  asm volatile("" : "+w"(value));
}

// Arithmetic takes nothing from memory here, so a loaded value stays in its register anyway.
template <class Vector>
GEMLET_INLINE void hold(Vector& /*value*/) {}

GEMLET_INLINE Floats fma(Floats a, Floats b, Floats c) {
  return as<Floats>(vfmaq_f32(as<float32x4_t>(c), as<float32x4_t>(a), as<float32x4_t>(b)));
}

GEMLET_INLINE Words zip_low(Words a, Words b) { return __builtin_shufflevector(a, b, 0, 4, 1, 5); }
GEMLET_INLINE Words zip_high(Words a, Words b) { return __builtin_shufflevector(a, b, 2, 6, 3, 7); }
GEMLET_INLINE Words zip_low_pairs(Words a, Words b) { return __builtin_shufflevector(a, b, 0, 1, 4, 5); }
GEMLET_INLINE Words zip_high_pairs(Words a, Words b) { return __builtin_shufflevector(a, b, 2, 3, 6, 7); }

template <class Vector>
GEMLET_INLINE Vector look_up(Vector table, Vector index) {
  return as<Vector>(vqtbl1q_u8(as<uint8x16_t>(table), as<uint8x16_t>(index)));
}

template <class Part>
GEMLET_INLINE Words join_quads(Part part) {
  return as<Words>(part(0));
}

template <class Part>
GEMLET_INLINE Shorts join_octets(Part part) {
  return as<Shorts>(vget_low_u16(as<uint16x8_t>(part(0))));
}

GEMLET_INLINE Floats4 quad_of(Floats vector, int /*index*/) { return vector; }

GEMLET_INLINE Words widen(Shorts shorts) { return as<Words>(vmovl_u16(as<uint16x4_t>(shorts))); }
GEMLET_INLINE Floats from_f16(Shorts halves) { return as<Floats>(vcvt_f32_f16(as<float16x4_t>(halves))); }
GEMLET_INLINE Shorts to_f16(Floats values) { return as<Shorts>(vcvt_f16_f32(as<float32x4_t>(values))); }

constexpr bool kMultipliesUnsignedBytes = false;

#ifdef GEMLET_DOT_INSTRUCTION

GEMLET_INLINE Ints add_dots(Ints sums, Words codes, Words inputs) {
  return as<Ints>(vdotq_s32(as<int32x4_t>(sums), as<int8x16_t>(codes), as<int8x16_t>(inputs)));
}

#else

template <bool kSignedCodes>
GEMLET_INLINE Pairs multiply_pairs(Words codes, Words inputs) {
  const auto a = as<int8x16_t>(codes);
  const auto b = as<int8x16_t>(inputs);
  return as<Pairs>(vpaddq_s16(vmull_s8(vget_low_s8(a), vget_low_s8(b)), vmull_high_s8(a, b)));
}

GEMLET_INLINE Ints add_pairs(Pairs pairs) { return as<Ints>(vpaddlq_s16(as<int16x8_t>(pairs))); }

#endif

}  // namespace gemlet::cpu::GEMLET_ISA
