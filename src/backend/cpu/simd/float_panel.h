// A panel for unquantised weights, which are widened to float32. Inputs stay as they are.
#pragma once

#include "backend/cpu/simd/panel.h"

namespace gemlet::cpu::GEMLET_ISA::many_rows {

class FloatPanel {
 public:
  static constexpr int kCols = kPanelCols / 4;

  struct Inputs {
    static constexpr int kCount = 16;
    float values[kCount];
  };

  GEMLET_INLINE static void prepare(const float* values, int available, Inputs& out) {
    if (available >= Inputs::kCount) return store(&out, load<Inputs>(values));
    for (int i = 0; i < Inputs::kCount; ++i) out.values[i] = i < available ? values[i] : 0;
  }

  template <class Format>
  static void unpack(const Outputs& outputs, int first_col, int cols, FloatPanel& panel) {
    constexpr int kSize = Format::kValueBytes;
    const AffineLayout layout(*outputs.weight);
    for (int side = 0; side < 2; ++side) {
      const AcrossRows lanes = rows_of<Format>(outputs, side, layout);
      for (int col = 0; col < cols; col += 16 / kSize) {
        const Chunks chunks = lanes.chunks([&](int) GEMLET_INLINE_LAMBDA { return (first_col + col) * kSize; });
        GEMLET_UNROLL for (int i = 0; i < 16 / kSize; ++i) {
          panel.columns_[col + i][side] = Format::value(chunks.word[i * kSize / 4], i % 2);
        }
      }
      for (int col = cols; col % Inputs::kCount != 0; ++col) panel.columns_[col][side] = Floats{};
    }
  }

  template <int kRows>
  GEMLET_INLINE void multiply(const Inputs* inputs, int cols, RowTotals* totals, Prefetcher& prefetcher) const {
    Floats sums[kRows][2] = {};
    for (int first = 0; first < cols; first += Inputs::kCount, inputs += kTileRows) {
      prefetcher.step(inputs);
      GEMLET_UNROLL for (int i = 0; i < Inputs::kCount; ++i) {
        const Floats left = columns_[first + i][0];
        const Floats right = columns_[first + i][1];
        GEMLET_UNROLL for (int r = 0; r < kRows; ++r) {
          sums[r][0] = fma(left, splat(inputs[r].values[i]), sums[r][0]);
          sums[r][1] = fma(right, splat(inputs[r].values[i]), sums[r][1]);
        }
      }
    }
    GEMLET_UNROLL for (int i = 0; i < 2 * kRows; ++i) totals[i / 2][i % 2] += sums[i / 2][i % 2];
  }

 private:
  Floats columns_[kCols][2];
};

}  // namespace gemlet::cpu::GEMLET_ISA::many_rows
