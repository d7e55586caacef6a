// Products for prompts, which are bound by arithmetic. Some weight rows are unpacked into a panel, and every
// input row then passes over it.
#pragma once

#include "backend/cpu/simd/panel.h"

namespace gemlet::cpu::GEMLET_ISA::many_rows {

// Inputs lie tile by tile, with the rows of a tile side by side.
template <class Weights>
size_t prepared_bytes(int rows, int cols) {
  using Inputs = typename Weights::Inputs;
  const int per_row = (cols + Inputs::kCount - 1) / Inputs::kCount;
  return sizeof(Inputs) * per_row * ((rows + kTileRows - 1) / kTileRows * kTileRows);
}

template <class Weights>
void prepare(const float* values, int row, int cols, uint8_t* prepared) {
  using Inputs = typename Weights::Inputs;
  auto* out =
      reinterpret_cast<Inputs*>(prepared + prepared_bytes<Weights>(row - row % kTileRows, cols)) + row % kTileRows;
  for (int col = 0; col < cols; col += Inputs::kCount, out += kTileRows) {
    Weights::prepare(values + col, cols - col, *out);
  }
}

template <class Weights>
struct Scratch {
  Weights panel;
  RowTotals totals[kMaxRowsPerCall + kTileRows];
};

GEMLET_INLINE void write_row(const Outputs& outputs, ptrdiff_t row, const RowTotals& totals) {
  if (outputs.count == kOutputs) {  // A length that the compiler knows needs no call.
    __builtin_memcpy(outputs.out + row * outputs.stride, totals, sizeof totals);
  } else {
    __builtin_memcpy(outputs.out + row * outputs.stride, totals, sizeof(float) * outputs.count);
  }
}

// Takes the fewest pairs of rows that cover `rows`, or a whole tile.
template <int kRows = kTileRows, class Weights>
GEMLET_INLINE void multiply_tile(const Weights& panel, const typename Weights::Inputs* tile, int rows, int cols,
                                 RowTotals* totals, Prefetcher& prefetcher) {
  if constexpr (kRows > 2) {
    if (rows <= kRows - 2) return multiply_tile<kRows - 2>(panel, tile, rows, cols, totals, prefetcher);
  }
  panel.template multiply<kRows>(tile, cols, totals, prefetcher);
}

// A tile's results are written as soon as they are whole, so that their cache misses overlap the next tile's work.
template <class Weights>
__attribute__((noinline)) void multiply_panels(void (*unpack)(const Outputs&, int, int, Weights&),
                                               Prefetcher prefetcher, const Outputs& outputs, const uint8_t* prepared,
                                               int rows, Scratch<Weights>& scratch) {
  using Inputs = typename Weights::Inputs;
  const int all_cols = outputs.weight->cols;
  for (int first_col = 0; first_col < all_cols; first_col += Weights::kCols) {
    const int cols = lesser(Weights::kCols, all_cols - first_col);
    unpack(outputs, first_col, cols, scratch.panel);
    for (int row = 0; row < rows; row += kTileRows) {
      const auto* tile = reinterpret_cast<const Inputs*>(prepared + prepared_bytes<Weights>(row, all_cols)) +
                         first_col / Inputs::kCount * kTileRows;
      RowTotals* totals = scratch.totals + row;
      if (first_col == 0) {
        GEMLET_UNROLL for (int r = 0; r < kTileRows; ++r) totals[r][0] = totals[r][1] = Floats{};
      }
      multiply_tile(scratch.panel, tile, rows - row, cols, totals, prefetcher);
      if (first_col + cols < all_cols) continue;
      for (int r = 0; r < lesser(kTileRows, rows - row); ++r) write_row(outputs, row + r, totals[r]);
    }
  }
}

template <class Format, class Weights>
void multiply(const Outputs& outputs, const uint8_t* prepared, int rows, uint8_t* scratch) {
  static_assert(sizeof(Scratch<Weights>) <= kMultiplyScratchBytes);
  const AffineLayout layout(*outputs.weight);
  const RowStart following = row_start<Format>(*outputs.weight, outputs.first + outputs.count, layout);
  const RowStart end = row_start<Format>(*outputs.weight, outputs.first + 2 * outputs.count, layout);
  for (ptrdiff_t line = 0; IsAffine<Format> && line < end.scales - following.scales; line += 64) {
    __builtin_prefetch(following.scales + line, 0, 2);
    __builtin_prefetch(following.biases + line, 0, 2);
  }
  constexpr size_t kCachedInputBytes = size_t{192} * 1024;
  const int cols = outputs.weight->cols;
  const bool inputs_stay = prepared_bytes<Weights>(rows, cols) <= kCachedInputBytes;
  const auto steps =
      static_cast<ptrdiff_t>(prepared_bytes<Weights>(rows, cols) / sizeof(typename Weights::Inputs) / kTileRows);
  const Prefetcher prefetcher{following.codes, end.codes,
                              static_cast<int>((end.codes - following.codes) / 64 / steps + 1),
                              inputs_stay ? 0 : prepared_bytes<Weights>(kTileRows, cols)};
  multiply_panels<Weights>(Weights::template unpack<Format>, prefetcher, outputs, prepared, rows,
                           *reinterpret_cast<Scratch<Weights>*>(scratch));
}

// `Weights` is a Panel, or a class like it.
template <class Format, class Weights = Panel<typename Format::Traits>>
constexpr ProductKernel kKernel = {prepared_bytes<Weights>, prepare<Weights>, multiply<Format, Weights>, kOutputs};

}  // namespace gemlet::cpu::GEMLET_ISA::many_rows
