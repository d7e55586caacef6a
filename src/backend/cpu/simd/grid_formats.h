// The decoders of the IQ2 and IQ3 types, which look their magnitudes up in a grid.
#pragma once

#include "backend/cpu/simd/formats.h"
#include "base/grids.h"

namespace gemlet::cpu::GEMLET_ISA {

#if GEMLET_VECTOR_BITS == 512

// An entry's upper digits fit in the gaps between its lower ones, and in 16 bits a grid is small enough to permute.
template <const Grid& kGrid>
struct FoldedGrid {
  static constexpr int kShift = kGrid.width == 4 ? 12 : 14;
  static constexpr uint32_t kDigits = kGrid.width == 4 ? 0x07070707 : 0x33333333;

  constexpr FoldedGrid() {
    for (int i = 0; i < kGrid.size; ++i) {
      entries[i] = static_cast<uint16_t>(kGrid.entries[i] | kGrid.entries[i] >> kShift);
    }
  }
  GEMLET_INLINE static Words unfold(Words folded) { return (folded | folded << kShift) & kDigits; }

  alignas(64) uint16_t entries[kGrid.size]{};
};

// Each number becomes that entry of the grid.
template <const Grid& kGrid, int kCount>
GEMLET_INLINE void look_up_entries(Words (&numbers)[kCount]) {
  static constexpr FoldedGrid<kGrid> kFolded;
  GEMLET_UNROLL for (int i = 0; i < kCount; i += 2) {
    const auto two =
        as<Words>(look_up_shorts<kGrid.size>(kFolded.entries, as<Pairs>(numbers[i] | numbers[i + 1] << 16)));
    numbers[i] = kFolded.unfold(two & 0xffff);
    numbers[i + 1] = kFolded.unfold(two >> 16);
  }
}

#else

template <const Grid& kGrid, int kCount>
GEMLET_INLINE void look_up_entries(Words (&numbers)[kCount]) {
  look_up_words(kGrid.entries, numbers);
}

#endif

// kZero is above the grid's largest magnitude.
template <const Grid& kGrid, int kSize, int kZero, int kRun = 32>
struct GridBlocks : SuperBlocks<kSize> {
  using Traits = Codes<2 * kZero - 1, kZero, kRun>;
  using Base = SuperBlocks<kSize>;
  static constexpr int kEntries = 32 / kGrid.width;  // Of a block.

  // `entries` are numbers in the grid. `signs` has a bit for each weight, and `scales` a nibble for each run.
  template <class Lanes>
  GEMLET_INLINE static void finish(const Lanes& at, Words (&entries)[kEntries], Words signs, Words scales,
                                   Block& block) {
    look_up_entries<kGrid>(entries);
    GEMLET_UNROLL for (int i = 0; i < 8; ++i) {
      block.codes[i] = kEntries == 8 ? entries[i % kEntries] : byte_fields(entries[i / 2], i % 2 * 4, 4);
    }
    add_top_bits<3>(signs, block);
    look_up_levels(kGrid.levels, kZero, block);
    const Floats unit = at.halves(Base::fixed(0)) * (1.0F / kGrid.divisor);
    GEMLET_UNROLL for (int run = 0; run < 32 / kRun; ++run) {
      block.scale[run] = unit * to_floats((scales >> (4 * run) & 15) * 2 + 1);
    }
  }

  // Word `index` of each block's `stride` bytes, in an array at `start`.
  template <class Lanes>
  GEMLET_INLINE static Words word(const Lanes& at, int start, int stride, int index = 0) {
    return at.words(Base::field([=](int b) GEMLET_INLINE_LAMBDA { return start + stride * b + 4 * index; }));
  }

  // In the low bits, each block's part of an array that has kBits for each.
  template <int kBits, class Lanes>
  GEMLET_INLINE static Words packed(const Lanes& at, int start) {
    const Words words = at.words(Base::field([=](int b) GEMLET_INLINE_LAMBDA { return start + b * kBits / 32 * 4; }));
    return words >> at.each([](int b) { return b * kBits % 32; });
  }
};

// Each byte's low seven signs get an eighth, which makes the number of negative weights even.
GEMLET_INLINE Words add_parity(Words signs) {
  Words parity = signs ^ signs >> 4;
  parity ^= parity >> 2;
  parity ^= parity >> 1;
  return signs | (parity & kEveryByte) << 7;
}

// From four times seven signs without gaps.
GEMLET_INLINE Words spread_signs(Words word) {
  return add_parity((word & 0x7f) | (word << 1 & 0x7f00) | (word << 2 & 0x7f0000) | (word << 3 & 0x7f000000));
}

struct Iq2Xxs : GridBlocks<kIq2XxsGrid, 66, 64> {
  template <class Lanes>
  GEMLET_INLINE static void decode(const Lanes& at, Block& block) {
    const Words low = word(at, 2, 8, 0);
    const Words high = word(at, 2, 8, 1);
    Words entries[4];
    GEMLET_UNROLL for (int i = 0; i < 4; ++i) entries[i] = low >> (8 * i) & 255;
    finish(at, entries, spread_signs(high), high >> 28, block);
  }
};

struct Iq2Xs : GridBlocks<kIq2XsGrid, 74, 64, 16> {
  template <class Lanes>
  GEMLET_INLINE static void decode(const Lanes& at, Block& block) {
    const Words words[2] = {word(at, 2, 8, 0), word(at, 2, 8, 1)};
    Words entries[4];
    Words signs{};
    GEMLET_UNROLL for (int i = 0; i < 4; ++i) {
      const Words both = words[i / 2] >> (i % 2 * 16);
      entries[i] = both & 511;
      signs |= (both >> 9 & 127) << (8 * i);
    }
    finish(at, entries, add_parity(signs), packed<8>(at, 66), block);
  }
};

struct Iq2S : GridBlocks<kIq2SGrid, 82, 64, 16> {
  template <class Lanes>
  GEMLET_INLINE static void decode(const Lanes& at, Block& block) {
    const Words low = word(at, 2, 4);
    const Words top = packed<8>(at, 66);
    Words entries[4];
    GEMLET_UNROLL for (int i = 0; i < 4; ++i) entries[i] = (low >> (8 * i) & 255) | (top << (8 - 2 * i) & 0x300);
    finish(at, entries, word(at, 34, 4), packed<8>(at, 74), block);
  }
};

struct Iq3Xxs : GridBlocks<kIq3XxsGrid, 98, 32> {
  template <class Lanes>
  GEMLET_INLINE static void decode(const Lanes& at, Block& block) {
    const Words words[2] = {word(at, 2, 8, 0), word(at, 2, 8, 1)};
    const Words rest = word(at, 66, 4);
    Words entries[8];
    GEMLET_UNROLL for (int i = 0; i < 8; ++i) entries[i] = words[i / 4] >> (i % 4 * 8) & 255;
    finish(at, entries, spread_signs(rest), rest >> 28, block);
  }
};

struct Iq3S : GridBlocks<kIq3SGrid, 110, 16> {
  template <class Lanes>
  GEMLET_INLINE static void decode(const Lanes& at, Block& block) {
    const Words words[2] = {word(at, 2, 8, 0), word(at, 2, 8, 1)};
    const Words top = packed<8>(at, 66);
    Words entries[8];
    GEMLET_UNROLL for (int i = 0; i < 8; ++i) entries[i] = (words[i / 4] >> (i % 4 * 8) & 255) | (top << (8 - i) & 256);
    finish(at, entries, word(at, 74, 4), packed<4>(at, 106), block);
  }
};

}  // namespace gemlet::cpu::GEMLET_ISA
