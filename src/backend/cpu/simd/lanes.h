// The two ways to spread blocks of 32 weights over a vector's lanes. A format's decoder is written once for both: it
// says where in a row each part of block b lies, and the lanes fetch that part of their own blocks.
#pragma once

#include "backend/cpu/simd/vectors.h"
#include "base/weight_format.h"

namespace gemlet::cpu::GEMLET_ISA {

// Where a row, or a step along it, begins in each array of its matrix.
struct RowStart {
  const uint8_t* codes;
  const uint8_t* scales;  // Affine alone.
  const uint8_t* biases;
  float global_scale;  // As in Matrix.
};

// How the scales of an affine matrix are stored, and its biases likewise.
struct AffineLayout {
  GEMLET_INLINE explicit AffineLayout(const Matrix& matrix)
      : type(matrix.format.scale_type),
        group_shift(matrix.format.group / 64),
        size_shift(type == Encoding::f32 ? 2 : 1) {
    const Words group = (as<Words>(lane_numbers()) & 7) >> group_shift;
    bf16_to_lanes = group * 0x02020000 + 0x01008080;
  }

  // In bytes, from the start of a row.
  GEMLET_INLINE ptrdiff_t offset(ptrdiff_t block) const { return block >> group_shift << size_shift; }

  template <class Address>
  GEMLET_INLINE Floats gather(Address address) const {
    if (type == Encoding::f32) {
      return as<Floats>(per_lane([&](int lane) GEMLET_INLINE_LAMBDA { return load<uint32_t>(address(lane)); }));
    }
    const Shorts halves = gather_shorts(address);
    return type == Encoding::f16 ? from_f16(halves) : from_bf16(halves);
  }

  Encoding type;
  int group_shift;  // A group is 1 << group_shift blocks.
  int size_shift;
  Words bf16_to_lanes;  // For look_up: from the values of eight blocks' groups to a float for each block.
};

// What decoders ask of either kind of lanes. `offset` takes a block's number to a byte offset in its row.
template <class Lanes>
struct BlockReader {
  template <class Value>
  GEMLET_INLINE Words each(Value value) const {
    return per_lane([&](int lane) GEMLET_INLINE_LAMBDA { return value(self().block(lane)); });
  }

  template <class Offset>
  GEMLET_INLINE Chunks chunks(Offset offset) const {
    return gather_chunks(address(offset));
  }

  // One of the four vectors that `chunks` transposes, and a value for each block in it.
  template <class Offset>
  GEMLET_INLINE Words piece(int index, Offset offset) const {
    return load_piece(index, address(offset));
  }
  template <class Value>
  GEMLET_INLINE Words for_piece(int index, Value value) const {
    return per_lane([&](int lane) GEMLET_INLINE_LAMBDA { return value(self().block(lane / 4 * 4 + index)); });
  }

  template <class Offset>
  GEMLET_INLINE Words words(Offset offset) const {
    return per_lane([&](int lane) GEMLET_INLINE_LAMBDA { return load<uint32_t>(address(offset)(lane)); });
  }

  template <class Offset>
  GEMLET_INLINE Words shorts(Offset offset) const {
    return widen(gather_shorts(address(offset)));
  }

  template <class Offset>
  GEMLET_INLINE Floats halves(Offset offset) const {
    return from_f16(gather_shorts(address(offset)));
  }

  // For `plane`, the scales or the biases.
  GEMLET_INLINE Floats affine(const AffineLayout& layout, const uint8_t* RowStart::*plane) const {
    return layout.gather(
        [&](int lane) GEMLET_INLINE_LAMBDA { return self().start(lane).*plane + layout.offset(self().block(lane)); });
  }

 protected:
  GEMLET_INLINE const Lanes& self() const { return static_cast<const Lanes&>(*this); }

  template <class Offset>
  GEMLET_INLINE auto address(Offset offset) const {
    return [=, this](int lane) GEMLET_INLINE_LAMBDA { return self().start(lane).codes + offset(self().block(lane)); };
  }
};

// As in Q4_0's scales. Each load of 32 bytes has one of them in either half, in its own place.
GEMLET_INLINE Shorts8 every_ninth_short(const uint8_t* first) {
  using Words8 = uint32_t __attribute__((vector_size(32)));
  const auto two = [&](int at) GEMLET_INLINE_LAMBDA {
    return __builtin_shufflevector(load<Words8>(first + at), load<Words8>(first + at + 32), 0, 9, 2, 11, 4, 13, 6, 15);
  };
  const Words8 all = __builtin_shufflevector(two(0), two(64), 0, 1, 10, 11, 4, 5, 14, 15);
  const auto evens = as<Shorts8>(__builtin_shufflevector(all, all, 0, 1, 2, 3));
  const auto odds = as<Shorts8>(__builtin_shufflevector(all, all, 4, 5, 6, 7));
  return __builtin_shufflevector(evens, odds, 0, 9, 2, 11, 4, 13, 6, 15);
}

// Consecutive blocks of one row, for a few input rows: the weights are then read as a stream. `step` is at a multiple
// of eight blocks, and the lanes begin kFirst blocks later, so that every offset is a constant. Lanes past kCount
// repeat the first ones, and so cost no loads.
template <int kFirst, int kCount = kLanes>
struct AlongRow : BlockReader<AlongRow<kFirst, kCount>> {
  RowStart step;

  GEMLET_INLINE const RowStart& start(int /*lane*/) const { return step; }
  GEMLET_INLINE static constexpr int block(int lane) { return kFirst + lane % kCount; }

  // Loads that are shifted so that each value falls in its own place need only be blended, which is cheaper than
  // inserting them.
  template <class Offset>
  GEMLET_INLINE Floats halves(Offset offset) const {
    if (offset(block(0)) == offset(block(1))) return BlockReader<AlongRow>::halves(offset);
    return from_f16(join_octets([&](int octet) GEMLET_INLINE_LAMBDA {
      if (kLanes >= 8 && offset(block(1)) - offset(block(0)) == 18) {
        return every_ninth_short(step.codes + offset(block(8 * octet)));
      }
      const auto in_place = [&](int i) GEMLET_INLINE_LAMBDA {
        return load<Shorts8>(step.codes + offset(block(8 * octet + i)) - 2 * i);
      };
      const auto pair = [&](int i) GEMLET_INLINE_LAMBDA {
        return __builtin_shufflevector(in_place(i), in_place(i + 1), 0, 9, 2, 11, 4, 13, 6, 15);
      };
      const Shorts8 low = __builtin_shufflevector(pair(0), pair(2), 0, 1, 10, 11, 4, 5, 6, 7);
      const Shorts8 high = __builtin_shufflevector(pair(4), pair(6), 0, 1, 2, 3, 4, 5, 14, 15);
      return __builtin_shufflevector(low, high, 0, 1, 2, 3, 12, 13, 14, 15);
    }));
  }

  // Likewise, unless the blocks share the word.
  template <class Offset>
  GEMLET_INLINE Words words(Offset offset) const {
    const auto shared = [&](int lane) GEMLET_INLINE_LAMBDA { return load<uint32_t>(step.codes + offset(block(lane))); };
    if (offset(block(0)) == offset(block(kLanes - 1))) return splat(shared(0));
    return join_quads([&](int quad) GEMLET_INLINE_LAMBDA {
      if (offset(block(0)) == offset(block(1))) return Words4{} + shared(4 * quad);
      const auto in_place = [&](int i) GEMLET_INLINE_LAMBDA {
        return load<Words4>(step.codes + offset(block(4 * quad + i)) - 4 * i);
      };
      return __builtin_shufflevector(__builtin_shufflevector(in_place(0), in_place(1), 0, 5, 2, 7),
                                     __builtin_shufflevector(in_place(2), in_place(3), 0, 5, 2, 7), 0, 1, 6, 7);
    });
  }

  // Two bytes for each block, where those of eight blocks lie side by side.
  template <class Offset>
  GEMLET_INLINE Words adjacent_shorts(Offset offset) const {
    return widen(join_octets(
        [&](int octet) GEMLET_INLINE_LAMBDA { return load<Shorts8>(step.codes + offset(block(8 * octet))); }));
  }

  GEMLET_INLINE Floats affine_bf16(const AffineLayout& layout, const uint8_t* RowStart::*plane) const {
    __builtin_prefetch(step.*plane + 128);
    const Words values = join_quads(
        [&](int quad) GEMLET_INLINE_LAMBDA { return load<Words4>(step.*plane + layout.offset(block(quad / 2 * 8))); });
    return as<Floats>(look_up(values, layout.bf16_to_lanes));
  }
};

// AlongRow, for a decoder that calls `chunks` once. It gets those that were fetched a step before, and the next step's
// take their place.
struct OneStepAhead : AlongRow<0> {
  AlongRow<0> next;
  Chunks* fetched;

  template <class Offset>
  GEMLET_INLINE Chunks chunks(Offset offset) const {
    const Chunks own = *fetched;
    *fetched = next.chunks(offset);
    GEMLET_UNROLL for (Words& word : fetched->word) pin(word);
    return own;
  }
};

// The same block of consecutive rows, for many input rows: each lane is then one output.
struct AcrossRows : BlockReader<AcrossRows> {
  RowStart rows[kLanes];
  int current_block = 0;

  GEMLET_INLINE const RowStart& start(int lane) const { return rows[lane]; }
  GEMLET_INLINE int block(int /*lane*/) const { return current_block; }

  template <class Offset>
  GEMLET_INLINE Words adjacent_shorts(Offset offset) const {
    return shorts(offset);
  }
};

}  // namespace gemlet::cpu::GEMLET_ISA
