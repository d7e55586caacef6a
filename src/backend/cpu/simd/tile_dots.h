// The integer heart of a prompt's product: a run of codes for two vectors of outputs, times a few rows of inputs.
#pragma once

#include "backend/cpu/simd/vectors.h"

namespace gemlet::cpu::GEMLET_ISA {

#ifndef GEMLET_MATRIX_INSTRUCTION

// Puts a block's codes, which come with a lane for each output, in the order that TileDots takes them.
GEMLET_INLINE void arrange_for_tiles(Words (&/*codes*/)[8]) {}

template <int kRows, int kMaxCode>
class TileDots {
 public:
  // `codes` is [word, side], and input_codes(r) is where the run begins in input row r.
  template <int kWords, class InputCodes>
  GEMLET_INLINE void multiply(const Words (&codes)[kWords][2], InputCodes input_codes) {
    GEMLET_UNROLL for (int word = 0; word < kWords; ++word) {
      Words left = codes[word][0];
      Words right = codes[word][1];
      pin(left);
      pin(right);
      GEMLET_UNROLL for (int r = 0; r < kRows; ++r) {
        const Words four = splat(load<uint32_t>(input_codes(r) + 4 * word));
        dots_[r][0].add(word, left, four);
        dots_[r][1].add(word, right, four);
      }
    }
  }

  // A lane for each output of that side.
  GEMLET_INLINE Floats total(int row, int side) const { return dots_[row][side].total(); }

 private:
  ByteDot<kMaxCode> dots_[kRows][2];
};

#else

// Arm's i8mm multiplies eight bytes of two inputs with eight bytes of two outputs. Two words of four outputs therefore
// become eight bytes of the first two outputs, and eight of the other two.
GEMLET_INLINE void arrange_for_tiles(Words (&codes)[8]) {
  GEMLET_UNROLL for (int word = 0; word < 8; word += 2) {
    const Words first_two = zip_low(codes[word], codes[word + 1]);
    codes[word + 1] = zip_high(codes[word], codes[word + 1]);
    codes[word] = first_two;
  }
}

template <int kRows, int kMaxCode>
class TileDots {
 public:
  template <int kWords, class InputCodes>
  GEMLET_INLINE void multiply(const Words (&codes)[kWords][2], InputCodes input_codes) {
    GEMLET_UNROLL for (int word = 0; word < kWords; word += 2) {
      GEMLET_UNROLL for (int pair = 0; pair < kRows / 2; ++pair) {
        const int8x16_t inputs =
            vcombine_s8(vld1_s8(input_codes(2 * pair) + 4 * word), vld1_s8(input_codes(2 * pair + 1) + 4 * word));
        GEMLET_UNROLL for (int i = 0; i < 4; ++i) {
          squares_[pair][i] = vmmlaq_s32(squares_[pair][i], inputs, as<int8x16_t>(codes[word + i % 2][i / 2]));
        }
      }
    }
  }

  GEMLET_INLINE Floats total(int row, int side) const {
    const auto first_two = as<Words>(squares_[row / 2][2 * side]);
    const auto last_two = as<Words>(squares_[row / 2][2 * side + 1]);
    return to_floats(row % 2 == 0 ? zip_low_pairs(first_two, last_two) : zip_high_pairs(first_two, last_two));
  }

 private:
  int32x4_t squares_[kRows / 2][4] = {};  // Each is [two rows, two outputs].
};

#endif

}  // namespace gemlet::cpu::GEMLET_ISA
