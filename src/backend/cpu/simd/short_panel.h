// A panel of weights that are rounded to int16 as they are unpacked, for inputs that are rounded likewise. short_rows.h
// says how. On x86 it is twice as fast as floats.
#pragma once

#include "backend/cpu/simd/columns.h"
#include "backend/cpu/simd/short_rows.h"

namespace gemlet::cpu::GEMLET_ISA::many_rows {

class ShortPanel {
 public:
  static constexpr int kCols = kPanelCols / 2;

  struct Inputs {
    static constexpr int kCount = short_rows::kRun;

    uint32_t pairs[kCount / 2];
    float scale;
  };

  GEMLET_INLINE static void prepare(const float* values, int available, Inputs& out) {
    out.scale = short_rows::pack_run(values, lesser(available, Inputs::kCount), reinterpret_cast<uint8_t*>(out.pairs));
  }

  // `cols` is a multiple of 32.
  template <class Format>
  static void unpack(const Outputs& outputs, int first_col, int cols, ShortPanel& panel) {
    const AffineLayout layout(*outputs.weight);
    for (int side = 0; side < 2; ++side) {
      AcrossRows lanes = rows_of<Format>(outputs, side, layout);
      for (int done = 0; done < cols; done += Inputs::kCount) {
        const int count = lesser(Inputs::kCount, cols - done);
        Floats columns[Inputs::kCount];
        for (int col = 0; col < count; col += 32)
          decode_columns<Format>(lanes, layout, first_col + done + col, columns + col);
        round_run(columns, count, side, panel.runs_[done / Inputs::kCount]);
      }
    }
  }

  template <int kRows>
  GEMLET_INLINE void multiply(const Inputs* inputs, int cols, RowTotals* totals, Prefetcher& prefetcher) const {
    for (const short_rows::PanelRun* run = runs_; cols > 0; cols -= Inputs::kCount, ++run, inputs += kTileRows) {
      short_rows::PairDot dots[kRows][2];
      for (ptrdiff_t first = 0, end = lesser(cols, Inputs::kCount) / 2; first < end; first += kPairsPerTurn) {
        prefetcher.fetch(inputs, first / kPairsPerTurn);
        GEMLET_UNROLL for (int pair = 0; pair < kPairsPerTurn; ++pair) {
          Words left = run->pairs[first + pair][0];
          Words right = run->pairs[first + pair][1];
          pin(left);
          pin(right);
          GEMLET_UNROLL for (int r = 0; r < kRows; ++r) {
            const Words two = splat(inputs[r].pairs[first + pair]);
            dots[r][0].add(left, two);
            dots[r][1].add(right, two);
            dots[r][0].keep();
            dots[r][1].keep();
          }
        }
      }
      GEMLET_UNROLL for (int r = 0; r < kRows; ++r) {
        GEMLET_UNROLL for (int side = 0; side < 2; ++side) {
          totals[r][side] = fma(dots[r][side].total(), run->scales[side] * inputs[r].scale, totals[r][side]);
        }
      }
    }
  }

 private:
  static constexpr int kPairsPerTurn = 8;  // In which a tile takes 32 bytes of each row.

  // What pack_run does for one row, for a row in each lane.
  GEMLET_INLINE static void round_run(const Floats* columns, int count, int side, short_rows::PanelRun& run) {
    Floats squares[4] = {};
    Floats largest[4] = {};
    for (int col = 0; col < count; col += 4) {
      GEMLET_UNROLL for (int i = 0; i < 4; ++i) {
        const Floats square = columns[col + i] * columns[col + i];
        squares[i] += square;
        largest[i] = greater(largest[i], square);
      }
    }
    Floats scale = short_rows::squared_scale((squares[0] + squares[1]) + (squares[2] + squares[3]),
                                             greater(greater(largest[0], largest[1]), greater(largest[2], largest[3])));
    GEMLET_UNROLL for (int lane = 0; lane < kLanes; ++lane) scale[lane] = __builtin_sqrtf(scale[lane]);
    run.scales[side] = scale;
    const Floats factor = 1 / scale;
    for (int col = 0; col < count; col += 2) {
      run.pairs[col / 2][side] =
          (short_rows::rounded(columns[col], factor) & 0xffff) | short_rows::rounded(columns[col + 1], factor) << 16;
    }
  }

  short_rows::PanelRun runs_[kCols / Inputs::kCount];
};

}  // namespace gemlet::cpu::GEMLET_ISA::many_rows
