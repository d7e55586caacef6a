// The operations that need an intrinsic, for AVX2 and AVX-512, with or without VNNI.
#pragma once

// GCC 12 finds uninitialised values in its own AVX-512 header.
#pragma GCC diagnostic push
#pragma GCC diagnostic ignored "-Wuninitialized"
#ifndef __clang__
#pragma GCC diagnostic ignored "-Wmaybe-uninitialized"
#endif
#include <immintrin.h>
#pragma GCC diagnostic pop

#include "backend/cpu/simd/types.h"

// The tests also build the kernels beyond AVX2 on top of SIMDe, so that any machine with AVX2 can run them.
#ifdef GEMLET_EMULATED
#include <simde/x86/avx512.h>
#endif

#if defined(GEMLET_EMULATED) && GEMLET_VECTOR_BITS == 512
#define GEMLET_WIDE(name) simde_mm512_##name
#elif defined(GEMLET_EMULATED)
#define GEMLET_WIDE(name) simde_mm256_##name
#elif GEMLET_VECTOR_BITS == 512
#define GEMLET_WIDE(name) _mm512_##name
#else
#define GEMLET_WIDE(name) _mm256_##name
#endif

namespace gemlet::cpu::GEMLET_ISA {

using WideInts = decltype(GEMLET_WIDE(set1_epi32)(0));
using WideFloats = decltype(GEMLET_WIDE(set1_ps)(0));

template <class Vector>
GEMLET_INLINE WideInts raw(Vector vector) {
  return as<WideInts>(vector);
}

// Makes the compiler finish a value here. Left alone it reorders long sums until they no longer fit in registers.
template <class Vector>
GEMLET_INLINE void pin([[maybe_unused]] const Vector& value) {
#ifndef GEMLET_EMULATED
  asm volatile("" : : "v"(value));
#endif
}

// Keeps a value that was loaded in a register. Left alone, the compiler loads it again for each use.
template <class Vector>
GEMLET_INLINE void hold([[maybe_unused]] Vector& value) {
#ifndef GEMLET_EMULATED
  asm("" : "+v"(value));
#endif
}

GEMLET_INLINE Floats fma(Floats a, Floats b, Floats c) {
  return as<Floats>(GEMLET_WIDE(fmadd_ps)(as<WideFloats>(a), as<WideFloats>(b), as<WideFloats>(c)));
}

// Within each 128 bits, the lanes or the pairs of lanes of `a` and `b` in turn.
GEMLET_INLINE Words zip_low(Words a, Words b) { return as<Words>(GEMLET_WIDE(unpacklo_epi32)(raw(a), raw(b))); }
GEMLET_INLINE Words zip_high(Words a, Words b) { return as<Words>(GEMLET_WIDE(unpackhi_epi32)(raw(a), raw(b))); }
GEMLET_INLINE Words zip_low_pairs(Words a, Words b) { return as<Words>(GEMLET_WIDE(unpacklo_epi64)(raw(a), raw(b))); }
GEMLET_INLINE Words zip_high_pairs(Words a, Words b) { return as<Words>(GEMLET_WIDE(unpackhi_epi64)(raw(a), raw(b))); }

// Within each 128 bits, table[index] for every byte.
GEMLET_INLINE Words look_up(Words table, Words index) {
  return as<Words>(GEMLET_WIDE(shuffle_epi8)(raw(table), raw(index)));
}
GEMLET_INLINE Bytes16 look_up(Bytes16 table, Bytes16 index) {
  return as<Bytes16>(_mm_shuffle_epi8(as<__m128i>(table), as<__m128i>(index)));
}

#if GEMLET_VECTOR_BITS == 256

// The vector whose i-th 128 bits are part(i).
template <class Part>
GEMLET_INLINE Words join_quads(Part part) {
  return as<Words>(_mm256_set_m128i(as<__m128i>(part(1)), as<__m128i>(part(0))));
}

template <class Part>
GEMLET_INLINE Shorts join_octets(Part part) {
  return part(0);
}

GEMLET_INLINE Floats4 quad_of(Floats vector, int index) {
  return index == 0 ? _mm256_castps256_ps128(vector) : _mm256_extractf128_ps(vector, 1);
}

GEMLET_INLINE Words widen(Shorts shorts) { return as<Words>(_mm256_cvtepu16_epi32(as<__m128i>(shorts))); }
GEMLET_INLINE Floats from_f16(Shorts halves) { return _mm256_cvtph_ps(as<__m128i>(halves)); }
GEMLET_INLINE Shorts to_f16(Floats values) { return as<Shorts>(_mm256_cvtps_ph(values, _MM_FROUND_TO_NEAREST_INT)); }

// `values`, negated in the bytes where `signs` is negative.
GEMLET_INLINE WideInts with_signs(WideInts values, WideInts signs) { return _mm256_sign_epi8(values, signs); }

#else

template <class Part>
GEMLET_INLINE Shorts join_octets(Part part) {
  return as<Shorts>(_mm256_set_m128i(as<__m128i>(part(1)), as<__m128i>(part(0))));
}

template <class Part>
GEMLET_INLINE Words join_quads(Part part) {
  const __m256i low = _mm256_set_m128i(as<__m128i>(part(1)), as<__m128i>(part(0)));
  const __m256i high = _mm256_set_m128i(as<__m128i>(part(3)), as<__m128i>(part(2)));
  return as<Words>(GEMLET_WIDE(inserti64x4)(GEMLET_WIDE(castsi256_si512)(low), high, 1));
}

GEMLET_INLINE Floats4 quad_of(Floats vector, int index) {
  return Floats4{vector[4 * index], vector[4 * index + 1], vector[4 * index + 2], vector[4 * index + 3]};
}

GEMLET_INLINE WideInts with_signs(WideInts values, WideInts signs) {
  const WideInts zero = GEMLET_WIDE(setzero_si512)();
  return GEMLET_WIDE(mask_mov_epi8)(values, GEMLET_WIDE(movepi8_mask)(signs), GEMLET_WIDE(sub_epi8)(zero, values));
}

// table[index] for every 16 bits. One permutation reaches 64 entries, and the higher bits choose among the results.
template <int kSize>
GEMLET_INLINE Pairs look_up_shorts(const uint16_t* table, Pairs index) {
  if constexpr (kSize == 64) {
    return as<Pairs>(GEMLET_WIDE(permutex2var_epi16)(load<WideInts>(table), raw(index), load<WideInts>(table + 32)));
  } else {
    const Pairs low = look_up_shorts<kSize / 2>(table, index);
    const Pairs high = look_up_shorts<kSize / 2>(table + kSize / 2, index);
    return (index & uint16_t{kSize / 2}) == 0 ? low : high;
  }
}

#ifdef GEMLET_EMULATED  // SIMDe 0.7 lacks these three.
GEMLET_INLINE Words widen(Shorts shorts) { return __builtin_convertvector(shorts, Words); }
inline Floats from_f16(Shorts halves) {
  Floats values;
  for (int i = 0; i < kLanes; ++i) values[i] = _cvtsh_ss(halves[i]);
  return values;
}
inline Shorts to_f16(Floats values) {
  Shorts halves;
  for (int i = 0; i < kLanes; ++i) halves[i] = _cvtss_sh(values[i], _MM_FROUND_TO_NEAREST_INT);
  return halves;
}
#else
GEMLET_INLINE Words widen(Shorts shorts) { return as<Words>(_mm512_cvtepu16_epi32(as<__m256i>(shorts))); }
GEMLET_INLINE Floats from_f16(Shorts halves) { return _mm512_cvtph_ps(as<__m256i>(halves)); }
GEMLET_INLINE Shorts to_f16(Floats values) { return as<Shorts>(_mm512_cvtps_ph(values, _MM_FROUND_TO_NEAREST_INT)); }
#endif

#endif

// Products of bytes, in which `inputs` are signed and within ±127.

#ifdef GEMLET_DOT_INSTRUCTION

constexpr bool kMultipliesUnsignedBytes = true;

// Adds each lane's four products to `sums`.
GEMLET_INLINE Ints add_dots(Ints sums, Words codes, Words inputs) {
  return as<Ints>(GEMLET_WIDE(dpbusd_epi32)(raw(sums), raw(codes), raw(inputs)));
}

#else

// Two products of an unsigned byte overflow 16 bits, so codes that fill a byte have to be signed.
constexpr bool kMultipliesUnsignedBytes = false;

// The sums of neighbouring products.
template <bool kSignedCodes>
GEMLET_INLINE Pairs multiply_pairs(Words codes, Words inputs) {
  if constexpr (kSignedCodes) {
    return as<Pairs>(
        GEMLET_WIDE(maddubs_epi16)(GEMLET_WIDE(abs_epi8)(raw(codes)), with_signs(raw(inputs), raw(codes))));
  }
  return as<Pairs>(GEMLET_WIDE(maddubs_epi16)(raw(codes), raw(inputs)));
}

// Each lane's two signed sums, multiplied by the signed halves of `factors` and added.
GEMLET_INLINE Ints weigh_pairs(Pairs pairs, Words factors) {
  return as<Ints>(GEMLET_WIDE(madd_epi16)(raw(pairs), raw(factors)));
}
GEMLET_INLINE Ints add_pairs(Pairs pairs) { return weigh_pairs(pairs, splat(0x00010001U)); }

// Each signed sum times its half of `fractions`, which are signed and in units of 2^-15, rounded.
GEMLET_INLINE Pairs scale_pairs(Pairs pairs, Words fractions) {
  return as<Pairs>(GEMLET_WIDE(mulhrs_epi16)(raw(pairs), raw(fractions)));
}

// As zip_low and zip_high, by halves of lanes.
GEMLET_INLINE Words zip_low_shorts(Words a, Words b) { return as<Words>(GEMLET_WIDE(unpacklo_epi16)(raw(a), raw(b))); }
GEMLET_INLINE Words zip_high_shorts(Words a, Words b) { return as<Words>(GEMLET_WIDE(unpackhi_epi16)(raw(a), raw(b))); }

#endif

}  // namespace gemlet::cpu::GEMLET_ISA
