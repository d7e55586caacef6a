// Vectors of the width that this file is being compiled for. The compiler's own vector types give them arithmetic,
// shifts and comparisons; x86.h and neon.h add the few operations that need an intrinsic.
//
// Everything in this folder is compiled once for each instruction set, in the namespace GEMLET_ISA. It must instantiate
// no template and call no inline function from outside that would get a body of its own: the linker keeps one copy of
// such a body, and might keep the one that this processor cannot run.
#pragma once

#include <cstddef>
#include <cstdint>

// Speed depends on these and results do not. Builds that only check results take minutes less without them.
#if defined(GEMLET_EMULATED) || defined(GEMLET_SANITIZED)
#define GEMLET_INLINE inline
#define GEMLET_INLINE_LAMBDA
#define GEMLET_UNROLL
#else
#define GEMLET_INLINE inline __attribute__((always_inline))
#define GEMLET_INLINE_LAMBDA __attribute__((always_inline))
#define GEMLET_UNROLL _Pragma("GCC unroll 32")
#endif

namespace gemlet::cpu::GEMLET_ISA {

constexpr int kLanes = GEMLET_VECTOR_BITS / 32;

// AVX-512 with VNNI has 32 registers, and multiplies as fast as it loads. Its kernels take larger tiles.
#if GEMLET_VECTOR_BITS == 512 && defined(GEMLET_DOT_INSTRUCTION)
constexpr bool kIsWide = true;
#else
constexpr bool kIsWide = false;
#endif

// How far ahead a stream of weights is fetched for one input row. On Zen 3, three times as far is 7% slower.
constexpr int kPrefetchBytes = 512;

using Floats = float __attribute__((vector_size(4 * kLanes)));
using Ints = int32_t __attribute__((vector_size(4 * kLanes)));
using Words = uint32_t __attribute__((vector_size(4 * kLanes)));   // Often four byte-sized codes in each lane.
using Pairs = uint16_t __attribute__((vector_size(4 * kLanes)));   // Two 16-bit sums in each lane.
using Shorts = uint16_t __attribute__((vector_size(2 * kLanes)));  // One 16-bit value for each lane.

// 128 bits, whatever the width.
using Floats4 = float __attribute__((vector_size(16)));
using Ints4 = int32_t __attribute__((vector_size(16)));
using Words4 = uint32_t __attribute__((vector_size(16)));
using Shorts8 = uint16_t __attribute__((vector_size(16)));
using Bytes16 = uint8_t __attribute__((vector_size(16)));

template <class To, class From>
GEMLET_INLINE To as(From from) {
  return __builtin_bit_cast(To, from);
}

template <class T>
GEMLET_INLINE T load(const void* source) {
  T value;
  __builtin_memcpy(&value, source, sizeof value);
  return value;
}

template <class T>
GEMLET_INLINE void store(void* destination, T value) {
  __builtin_memcpy(destination, &value, sizeof value);
}

template <class T>
GEMLET_INLINE T lesser(T a, T b) {
  return a < b ? a : b;
}

template <class T>
GEMLET_INLINE T greater(T a, T b) {
  return a > b ? a : b;
}

GEMLET_INLINE Floats splat(float value) { return value - Floats{}; }
GEMLET_INLINE Words splat(uint32_t value) { return value + Words{}; }

template <class Vector>
GEMLET_INLINE Floats to_floats(Vector integers) {
  return __builtin_convertvector(as<Ints>(integers), Floats);
}

}  // namespace gemlet::cpu::GEMLET_ISA
