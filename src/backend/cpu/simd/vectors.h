// Vector operations that are the same for every instruction set.
#pragma once

#ifdef __aarch64__
#include "backend/cpu/simd/neon.h"
#else
#include "backend/cpu/simd/x86.h"
#endif

namespace gemlet::cpu::GEMLET_ISA {

constexpr int kQuads = kLanes / 4;

// Lane l gets value(l).
template <class Value>
GEMLET_INLINE Words per_lane(Value value) {
  Words lanes{};
  GEMLET_UNROLL for (int lane = 0; lane < kLanes; ++lane) lanes[lane] = value(lane);
  return lanes;
}

GEMLET_INLINE Ints lane_numbers() {
  return as<Ints>(per_lane([](int lane) { return lane; }));
}

GEMLET_INLINE Floats from_bf16(Shorts halves) { return as<Floats>(widen(halves) << 16); }

// `values` where `mask` is set, and 0 elsewhere, even in place of a NaN.
GEMLET_INLINE Floats only_where(Ints mask, Floats values) { return as<Floats>(as<Ints>(values) & mask); }

// Combines the lanes of each 128 bits as (0, 1), (2, 3), and then those results in order.
template <class Vector, class Combine>
GEMLET_INLINE auto reduce(Vector vector, Combine combine) {
  using Longs = uint64_t __attribute__((vector_size(4 * kLanes)));
  const auto pairs = as<Words>(combine(vector, as<Vector>(as<Longs>(vector) >> 32)));
  const Vector by_quad = combine(as<Vector>(pairs), as<Vector>(zip_high_pairs(pairs, pairs)));
  auto result = by_quad[0];
  GEMLET_UNROLL for (int lane = 4; lane < kLanes; lane += 4) result = combine(result, by_quad[lane]);
  return result;
}

template <class Vector>
GEMLET_INLINE auto sum_of(Vector vector) {
  return reduce(vector, [](auto a, auto b) GEMLET_INLINE_LAMBDA { return a + b; });
}

template <class Vector>
GEMLET_INLINE auto max_of(Vector vector) {
  return reduce(vector, [](auto a, auto b) GEMLET_INLINE_LAMBDA { return greater(a, b); });
}

// Sixteen bytes for each lane: lane l of word[i] holds bytes 4i to 4i + 3 of its sixteen.
struct Chunks {
  Words word[4];
};

GEMLET_INLINE Chunks transpose(const Words (&rows)[4]) {
  const Words low01 = zip_low(rows[0], rows[1]);
  const Words high01 = zip_high(rows[0], rows[1]);
  const Words low23 = zip_low(rows[2], rows[3]);
  const Words high23 = zip_high(rows[2], rows[3]);
  return {{zip_low_pairs(low01, low23), zip_high_pairs(low01, low23), zip_low_pairs(high01, high23),
           zip_high_pairs(high01, high23)}};
}

// sum_of each of four vectors, with the same bits, in fewer steps.
GEMLET_INLINE Floats4 sums_of(const Floats (&vectors)[4]) {
  const auto add = [](Words a, Words b) GEMLET_INLINE_LAMBDA { return as<Words>(as<Floats>(a) + as<Floats>(b)); };
  const Chunks parts =
      transpose({as<Words>(vectors[0]), as<Words>(vectors[1]), as<Words>(vectors[2]), as<Words>(vectors[3])});
  const auto by_quad = as<Floats>(add(add(parts.word[0], parts.word[1]), add(parts.word[2], parts.word[3])));
  Floats4 sums = quad_of(by_quad, 0);
  GEMLET_UNROLL for (int i = 1; i < kQuads; ++i) sums += quad_of(by_quad, i);
  return sums;
}

// The sixteen bytes at address(l), for every fourth lane from `index`.
template <class Address>
GEMLET_INLINE Words load_piece(int index, Address address) {
  return join_quads([&](int quad) GEMLET_INLINE_LAMBDA { return load<Words4>(address(4 * quad + index)); });
}

// Lane l gets the sixteen bytes at address(l).
template <class Address>
GEMLET_INLINE Chunks gather_chunks(Address address) {
  return transpose({load_piece(0, address), load_piece(1, address), load_piece(2, address), load_piece(3, address)});
}

// Lane l gets the two bytes at address(l).
template <class Address>
GEMLET_INLINE Shorts gather_shorts(Address address) {
  return join_octets([&](int octet) GEMLET_INLINE_LAMBDA {
    const auto at = [&](int i) GEMLET_INLINE_LAMBDA { return load<uint16_t>(address((8 * octet + i) % kLanes)); };
    return Shorts8{at(0), at(1), at(2), at(3), at(4), at(5), at(6), at(7)};
  });
}

// Every lane of `words` becomes table[that lane]. Gather instructions are no faster than this, and on some processors
// far slower.
template <int kCount>
GEMLET_INLINE void look_up_words(const uint32_t* table, Words (&words)[kCount]) {
  uint32_t indices[kCount][kLanes];
  GEMLET_UNROLL for (int i = 0; i < kCount; ++i) store(indices[i], words[i]);
  asm("" : "+m"(indices));  // Loading a lane is cheaper than extracting it.
  GEMLET_UNROLL for (int i = 0; i < kCount; ++i) {
    words[i] = per_lane([&](int lane) GEMLET_INLINE_LAMBDA { return table[indices[i][lane]]; });
  }
}

// e^x to about one part in five million; 0 below -87, and finite for any number.
GEMLET_INLINE Floats exp(Floats x) {
  // x = n ln 2 + r. Adding 1.5 * 2^23 rounds n to an integer in the low bits.
  const Floats bounded = x > 88.0F ? splat(88.0F) : x;
  const Floats shifted = fma(bounded, splat(1.44269504F), splat(0x1.8p23F));
  const Floats n = shifted - 0x1.8p23F;
  const Floats r = fma(n, splat(2.12194440e-4F), fma(n, splat(-0.693359375F), bounded));
  Floats series = splat(1.0F / 720);
  constexpr float kTaylor[] = {1.0F / 120, 1.0F / 24, 1.0F / 6, 0.5F, 1.0F, 1.0F};
  GEMLET_UNROLL for (const float coefficient : kTaylor) series = fma(series, r, splat(coefficient));
  const auto power_of_two = as<Floats>((as<Words>(shifted) + 127) << 23);
  return only_where(~(x < -87.0F), series * power_of_two);
}

// Sums products of byte-sized codes up to kMaxCode, four to a lane. Without a dot instruction it stays in 16 bits for
// as many steps as cannot overflow, which for 4-bit codes is a whole block.
template <int kMaxCode>
class ByteDot {
 public:
  // Whether such codes must come with 128 taken off.
  static constexpr bool kSigned = kMaxCode > 127 && !kMultipliesUnsignedBytes;

  // `step` counts the calls from 0, and must be known at compile time for this to be fast.
  GEMLET_INLINE void add([[maybe_unused]] int step, Words codes, Words inputs) {
#ifdef GEMLET_DOT_INSTRUCTION
    sums_ = add_dots(sums_, codes, inputs);
    pin(sums_);
#else
    const Pairs products = multiply_pairs<kSigned>(codes, inputs);
    if (step > 0 && step % kStepsIn16Bits == 0) {
      sums_ += add_pairs(pairs_);
      pin(sums_);
    }
    pairs_ = step % kStepsIn16Bits == 0 ? products : pairs_ + products;
    pin(pairs_);
#endif
  }

  GEMLET_INLINE Floats total() const {
#ifdef GEMLET_DOT_INSTRUCTION
    return to_floats(sums_);
#else
    return to_floats(sums_ + add_pairs(pairs_));
#endif
  }

 private:
  Ints sums_{};
#ifndef GEMLET_DOT_INSTRUCTION
  static constexpr int kStepsIn16Bits = 32767 / (2 * 127 * (kSigned ? 128 : kMaxCode));
  Pairs pairs_{};
#endif
};

}  // namespace gemlet::cpu::GEMLET_ISA
