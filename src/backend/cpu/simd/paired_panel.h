// A panel for Q4_0 on x86 without a dot instruction, where a product's speed is its count of instructions.
//
// Byte products are summed in the 16-bit halves of a lane. Here each half belongs to a block of its own, so the one
// instruction that widens and adds the halves can also apply both scales, as whole multiples of a power of two. Two
// blocks then take 37 instructions rather than 40. The 11 bits of a scale fit that form unless it is under a sixteenth
// of the largest in its row of the panel; a panel with a scale that does not fit is scaled in floats, so none is
// rounded.
#pragma once

#include "backend/cpu/simd/panel.h"

namespace gemlet::cpu::GEMLET_ISA::many_rows {

class PairedPanel {
 public:
  static constexpr int kCols = kPanelCols;

  struct Inputs {
    static constexpr int kCount = 64;

    int8_t codes[kCount];  // Two of the first block, two of the second, and so on.
    float scale;           // Minus the larger of the two blocks' scales.
    uint32_t shares;  // In each half, that block's scale over this one, in units of 2^-15, which hold -1 but not 1.
    uint32_t starts;  // In each half, what the zero code takes from the sum of that block.
  };

  // A row may end with a lone block.
  GEMLET_INLINE static void prepare(const float* values, int available, Inputs& out) {
    float padded[Inputs::kCount];
    if (available < Inputs::kCount) {
      for (int i = 0; i < Inputs::kCount; ++i) padded[i] = i < available ? values[i] : 0;
      values = padded;
    }
    QuantizedInputs<Codes<15, kZero>> blocks[2];
    GEMLET_UNROLL for (int i = 0; i < 2; ++i) quantize(values + 32 * i, blocks[i]);
    // Compared as integers, a NaN is the larger.
    out.scale = -as<float>(greater(as<int32_t>(blocks[0].scale), as<int32_t>(blocks[1].scale)));
    const float per_share = out.scale < -1e-33F ? 32768 / out.scale : 0;
    const auto share = [&](int i)
                           GEMLET_INLINE_LAMBDA { return as<uint32_t>(blocks[i].scale * per_share + 0x1.8p23F); };
    out.shares = (share(0) & 0xffff) | share(1) << 16;

    Shorts8 sums{};
    GEMLET_UNROLL for (int half = 0; half < 2; ++half) {
      const auto first = load<Shorts8>(blocks[0].codes + 16 * half);
      const auto second = load<Shorts8>(blocks[1].codes + 16 * half);
      const Shorts8 zipped[2] = {__builtin_shufflevector(first, second, 0, 8, 1, 9, 2, 10, 3, 11),
                                 __builtin_shufflevector(first, second, 4, 12, 5, 13, 6, 14, 7, 15)};
      GEMLET_UNROLL for (int i = 0; i < 2; ++i) {
        store(out.codes + 32 * half + 16 * i, zipped[i]);
        sums -= as<Shorts8>(_mm_maddubs_epi16(_mm_set1_epi8(kZero), as<__m128i>(zipped[i])));
      }
    }
    sums += __builtin_shufflevector(sums, sums, 4, 5, 6, 7, 0, 1, 2, 3);
    sums += __builtin_shufflevector(sums, sums, 2, 3, 0, 1, 6, 7, 4, 5);
    out.starts = as<Words4>(sums)[0];
  }

  template <class Format>
  static void unpack(const Outputs& outputs, int first_col, int cols, PairedPanel& panel) {
    const AffineLayout layout(*outputs.weight);
    const int pairs = (cols + 32) / 64;
    panel.scales_fit_ = true;
    for (int side = 0; side < 2; ++side) {
      AcrossRows lanes = rows_of<Format>(outputs, side, layout);
      for (int i = 0; i < pairs; ++i) {
        lanes.current_block = first_col / 32 + 2 * i;
        panel.pairs_[i].take<Format::kSize>(lanes, side);
      }
      if (cols % 64 != 0) panel.pairs_[pairs - 1].scales[side][1] = Floats{};
      panel.make_multiples(pairs, side);
    }
  }

  template <int kRows>
  GEMLET_INLINE void multiply(const Inputs* inputs, int cols, RowTotals* totals, Prefetcher& prefetcher) const {
    if (!scales_fit_) {
      return accumulate<kRows>(inputs, cols, totals, prefetcher, [](const Pair& pair, int side, Pairs sums) {
        return fma(to_floats(as<Ints>(as<Words>(sums) << 16) >> 16), pair.scales[side][0],
                   to_floats(as<Ints>(sums) >> 16) * pair.scales[side][1]);
      });
    }
    RowTotals in_units[kRows] = {};
    accumulate<kRows>(inputs, cols, in_units, prefetcher, [](const Pair& pair, int side, Pairs sums) {
      return to_floats(weigh_pairs(sums, pair.multiples[side]));
    });
    GEMLET_UNROLL for (int r = 0; r < kRows; ++r) {
      GEMLET_UNROLL for (int side = 0; side < 2; ++side) {
        totals[r][side] = fma(in_units[r][side], units_[side], totals[r][side]);
      }
    }
  }

 private:
  static constexpr int kZero = 8;

  // Two blocks of each weight row.
  struct Pair {
    Words codes[16][2];
    Words multiples[2];   // Of the unit: the first block's scale in the low half, and the second's in the high.
    Floats scales[2][2];  // [side, block]

    template <int kSize>
    GEMLET_INLINE void take(const AcrossRows& lanes, int side) {
      Words zipped[2][4];
      GEMLET_UNROLL for (int i = 0; i < 4; ++i) {
        const Words first = lanes.piece(i, [](int b) { return kSize * b + 2; });
        const Words second = lanes.piece(i, [](int b) { return kSize * b + kSize + 2; });
        zipped[0][i] = zip_low_shorts(first, second);
        zipped[1][i] = zip_high_shorts(first, second);
      }
      GEMLET_UNROLL for (int half = 0; half < 2; ++half) {
        const Chunks chunks = transpose(zipped[half]);
        GEMLET_UNROLL for (int i = 0; i < 4; ++i) {
          codes[4 * half + i][side] = byte_fields(chunks.word[i], 0, 4);
          codes[4 * half + i + 8][side] = byte_fields(chunks.word[i], 4, 4);
        }
      }
      scales[side][0] = lanes.halves([](int b) { return kSize * b; });
      scales[side][1] = lanes.halves([](int b) { return kSize * b + kSize; });
    }
  };

  // The unit is the power of two that gives a row's largest scale 15 bits.
  GEMLET_INLINE void make_multiples(int pairs, int side) {
    constexpr int kExponentBits = 0x7f800000;
    auto largest = as<Ints>(splat(0x1p-24F));  // The least that a scale can be, short of 0.
    for (int i = 0; i < pairs; ++i) {
      for (const Floats scale : pairs_[i].scales[side]) largest = greater(largest, as<Ints>(scale) & kExponentBits);
    }
    units_[side] = as<Floats>(largest) * 0x1p-14F;
    const Floats per_unit = 1 / units_[side];

    Ints misfits{};
    for (int i = 0; i < pairs; ++i) {
      Words whole[2];
      GEMLET_UNROLL for (int block = 0; block < 2; ++block) {
        const Floats multiple = pairs_[i].scales[side][block] * per_unit;
        const Floats shifted = multiple + 0x1.8p23F;  // Leaves the nearest integer in the low bits.
        misfits |= as<Ints>(shifted - 0x1.8p23F - multiple);
        whole[block] = as<Words>(shifted);
      }
      pairs_[i].multiples[side] = (whole[0] & 0xffff) | whole[1] << 16;
    }
    if (max_of(to_floats(as<Words>(misfits) >> 1)) > 0) scales_fit_ = false;
  }

  // `scaled` turns the two sums of a lane into one float. They may wrap on the way, but end within ±8 × 127 × 32.
  template <int kRows, class Scaled>
  GEMLET_INLINE void accumulate(const Inputs* inputs, int cols, RowTotals* totals, Prefetcher& prefetcher,
                                Scaled scaled) const {
    for (const Pair *pair = pairs_, *end = pair + (cols + 32) / 64; pair != end; ++pair, inputs += kTileRows) {
      prefetcher.step(inputs);
      Pairs sums[kRows][2];
      GEMLET_UNROLL for (int word = 0; word < 16; ++word) {
        Words left = pair->codes[word][0];
        Words right = pair->codes[word][1];
        pin(left);
        pin(right);
        GEMLET_UNROLL for (int r = 0; r < kRows; ++r) {
          const Words four = splat(load<uint32_t>(inputs[r].codes + 4 * word));
          if (word == 0) sums[r][0] = sums[r][1] = as<Pairs>(splat(inputs[r].starts));
          GEMLET_UNROLL for (int side = 0; side < 2; ++side) {
            sums[r][side] += multiply_pairs<false>(side == 0 ? left : right, four);
            pin(sums[r][side]);
          }
        }
      }
      GEMLET_UNROLL for (int r = 0; r < kRows; ++r) {
        const Floats input_scale = splat(inputs[r].scale);
        const Words shares = splat(inputs[r].shares);
        GEMLET_UNROLL for (int side = 0; side < 2; ++side) {
          totals[r][side] = fma(scaled(*pair, side, scale_pairs(sums[r][side], shares)), input_scale, totals[r][side]);
        }
      }
      asm volatile("" : "+r"(totals) : : "memory");  // Keeps the totals in memory, and the registers for the sums.
    }
  }

  Pair pairs_[kCols / 64];
  Floats units_[2];
  bool scales_fit_;
};

}  // namespace gemlet::cpu::GEMLET_ISA::many_rows
