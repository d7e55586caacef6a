// A panel for an encoder's 8-bit weights on x86 without a dot instruction.
//
// There, products of whole bytes must be widened at every step, which makes them no faster than int16. Here weights and
// inputs are rounded anew, so that a run of 64 can be summed in the two 16-bit halves of a lane: the 32 values that
// meet in a half are scaled until their length as a vector is under the root of 2^15, and no product of two such
// vectors can overflow. That nearly halves the instructions, and errs by about 1.4% of a product in place of 0.5%.
#pragma once

#include "backend/cpu/simd/columns.h"

namespace gemlet::cpu::GEMLET_ISA::many_rows {

class BytePanel {
 public:
  static constexpr int kCols = kPanelCols;

  struct Inputs {
    static constexpr int kCount = 64;

    int8_t codes[kCount];  // Of every four, two go to each half.
    float scale;
    uint32_t starts;  // In each half, what the weights' zero code takes from the sum.
  };

  // A row may end with half a run.
  GEMLET_INLINE static void prepare(const float* values, int available, Inputs& out) {
    constexpr int kVectors = Inputs::kCount / kLanes;
    const Words neighbours = per_lane([](int lane) { return 0x03020100U + 0x04040404U * (lane % 4 ^ 1); });
    Floats vectors[kVectors];
    Floats all_squares{};
    Floats pair_sizes{};
    GEMLET_UNROLL for (int i = 0; i < kVectors; ++i) {
      const Floats x = vectors[i] = kLanes * i < available ? load<Floats>(values + kLanes * i) : Floats{};
      const Words size = as<Words>(x) & 0x7fffffff;
      all_squares = fma(x, x, all_squares);
      pair_sizes = greater(pair_sizes, as<Floats>(size) + as<Floats>(look_up(size, neighbours)));
    }
    Floats4 squares = quad_of(all_squares, 0);
    GEMLET_UNROLL for (int quad = 1; quad < kQuads; ++quad) squares += quad_of(all_squares, quad);

    // Two neighbouring products are added with saturation, so their inputs may come to no more than 128 together.
    const float longest = __builtin_sqrtf(greater(squares[0] + squares[1], squares[2] + squares[3]));
    const float scale = greater(max_of(pair_sizes) * (1.0F / 127), longest * (1 / kLongest));
    out.scale = scale + 0 * (squares[0] + squares[1] + squares[2] + squares[3]);  // A NaN reaches the result.
    const float inverse = scale > 1e-30F ? 1 / scale : 0;

    Shorts8 sums{};
    GEMLET_UNROLL for (int word = 0; word < kWords; word += 4) {
      const auto whole = [&](int i) GEMLET_INLINE_LAMBDA {
        return _mm_cvtps_epi32(quad_of(vectors[(word + i) / kQuads] * inverse, (word + i) % kQuads));
      };
      const __m128i codes = _mm_packs_epi16(_mm_packs_epi32(whole(0), whole(1)), _mm_packs_epi32(whole(2), whole(3)));
      store(out.codes + 4 * word, codes);
      sums -= as<Shorts8>(_mm_maddubs_epi16(_mm_set1_epi8(static_cast<char>(kZero)), codes));
    }
    sums += __builtin_shufflevector(sums, sums, 4, 5, 6, 7, 0, 1, 2, 3);
    sums += __builtin_shufflevector(sums, sums, 2, 3, 0, 1, 6, 7, 4, 5);
    out.starts = as<Words4>(sums)[0];
  }

  template <class Format>
  static void unpack(const Outputs& outputs, int first_col, int cols, BytePanel& panel) {
    const AffineLayout layout(*outputs.weight);
    for (int side = 0; side < 2; ++side) {
      AcrossRows lanes = rows_of<Format>(outputs, side, layout);
      for (int done = 0; done < cols; done += Inputs::kCount) {
        Floats columns[Inputs::kCount];
        for (int col = 0; col < Inputs::kCount; col += 32) {
          if (done + col < cols) {
            decode_columns<Format>(lanes, layout, first_col + done + col, columns + col);
          } else {
            __builtin_memset(columns + col, 0, 32 * sizeof(Floats));
          }
        }
        panel.runs_[done / Inputs::kCount].take(columns, side);
      }
    }
  }

  // The sums may wrap on the way.
  template <int kRows>
  GEMLET_INLINE void multiply(const Inputs* inputs, int cols, RowTotals* totals, Prefetcher& prefetcher) const {
    for (const Run *run = runs_, *end = run + (cols + 32) / 64; run != end; ++run, inputs += kTileRows) {
      prefetcher.step(inputs);
      Pairs sums[kRows][2];
      GEMLET_UNROLL for (int word = 0; word < kWords; ++word) {
        Words left = run->codes[word][0];
        Words right = run->codes[word][1];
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
        GEMLET_UNROLL for (int side = 0; side < 2; ++side) {
          totals[r][side] = fma(to_floats(add_pairs(sums[r][side])), run->scales[side] * input_scale, totals[r][side]);
        }
      }
      asm volatile("" : "+r"(totals) : : "memory");  // Keeps the totals in memory, and the registers for the sums.
    }
  }

 private:
  static constexpr int kWords = Inputs::kCount / 4;
  static constexpr int kZero = 128;
  static constexpr float kLongest = 178;  // Rounding may add half the root of 32, and 181² is the most that fits.

  struct Run {
    Words codes[kWords][2];
    Floats scales[2];

    GEMLET_INLINE void take(const Floats (&columns)[Inputs::kCount], int side) {
      Floats squares[4] = {};
      Floats largest[4] = {};
      GEMLET_UNROLL for (int col = 0; col < Inputs::kCount; col += 4) {
        GEMLET_UNROLL for (int i = 0; i < 4; ++i) {
          const Floats square = columns[col + i] * columns[col + i];
          squares[i] += square;
          largest[i] = greater(largest[i], square);
        }
      }
      const Floats by_length = greater(squares[0] + squares[1], squares[2] + squares[3]) * (1 / (kLongest * kLongest));
      const Floats by_size =
          greater(greater(largest[0], largest[1]), greater(largest[2], largest[3])) * (1.0F / (127 * 127));
      Floats scale = greater(greater(splat(1e-36F), by_size), by_length);
      GEMLET_UNROLL for (int lane = 0; lane < kLanes; ++lane) scale[lane] = __builtin_sqrtf(scale[lane]);
      scales[side] = fma(Floats{}, (squares[0] + squares[1]) + (squares[2] + squares[3]), scale);  // As for the inputs.

      // Adding 1.5 * 2^23 leaves the nearest integer in the low bits. What is left of it above them is a constant.
      constexpr float kShifter = 0x1.8p23F + kZero;
      constexpr uint32_t kLeftOver = 0x4b400000U + (0x4b400000U << 8);
      const Floats factor = 1 / scale;
      GEMLET_UNROLL for (int word = 0; word < kWords; ++word) {
        Words four = splat(0 - kLeftOver);
        GEMLET_UNROLL for (int i = 0; i < 4; ++i) four += as<Words>(fma(columns[4 * word + i], factor, splat(kShifter)))
                                                          << (8 * i);
        codes[word][side] = four;
      }
    }
  };

  Run runs_[kCols / Inputs::kCount];
};

}  // namespace gemlet::cpu::GEMLET_ISA::many_rows
