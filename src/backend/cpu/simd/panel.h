// A panel: a stretch of two vectors of weight rows, unpacked to bytes with a lane for each output. Past the unpacking,
// formats differ only in their Codes.
#pragma once

#include "backend/cpu/kernels.h"
#include "backend/cpu/simd/formats.h"
#include "backend/cpu/simd/quantize.h"
#include "backend/cpu/simd/tile_dots.h"

namespace gemlet::cpu::GEMLET_ISA::many_rows {

// With two vectors of outputs, AVX2's registers hold eight dots. Those of AVX-512 hold twelve, and their totals too.
constexpr int kTileRows = kIsWide ? 6 : 4;
constexpr int kOutputs = 2 * kLanes;
constexpr int kPanelCols = 1024;  // A panel of bytes this long stays in the first-level cache.

using RowTotals = Floats[2];  // One input row's results.

template <int kRows>
GEMLET_INLINE void copy_totals(const RowTotals* from, RowTotals* to) {
  GEMLET_UNROLL for (int i = 0; i < 2 * kRows; ++i) to[i / 2][i % 2] = from[i / 2][i % 2];
}

// Brings what comes next into the second-level cache, a little at each turn of the arithmetic.
struct Prefetcher {
  const uint8_t* weights;  // Of the next panel.
  const uint8_t* weights_end;
  int lines_per_step;  // Of those, so that all have come when this panel is done.
  size_t tile_bytes;   // From some inputs to those of the next tile; 0 if they need no fetching.

  template <class Inputs>
  GEMLET_INLINE void step(const Inputs* inputs) {
    fetch_weights(lines_per_step);
    if (kIsWide || tile_bytes == 0) return;  // On Zen 5, fetching the inputs costs 4%.
    GEMLET_UNROLL for (size_t line = 0; line < kTileRows * sizeof(Inputs); line += 64) {
      __builtin_prefetch(reinterpret_cast<const uint8_t*>(inputs) + tile_bytes + line, 0, 2);
    }
  }

  // For inputs too long for one step: at each turn, a line of the weights and 32 bytes of each row of the next tile.
  GEMLET_INLINE void fetch(const void* inputs, ptrdiff_t turn) {
    fetch_weights(1);
    const uint8_t* lines = static_cast<const uint8_t*>(inputs) + tile_bytes + 32 * turn * kTileRows;
    GEMLET_UNROLL for (int byte = 0; byte < 32 * kTileRows; byte += 64) __builtin_prefetch(lines + byte, 0, 2);
  }

  GEMLET_INLINE void fetch_weights(int lines) {
    if (weights >= weights_end) return;
    do {
      __builtin_prefetch(weights, 0, 2);
      weights += 64;
    } while (--lines > 0);
  }
};

// The weight rows of one side of a panel. The last stands in for any past it.
template <class Format>
GEMLET_INLINE AcrossRows rows_of(const Outputs& outputs, int side, const AffineLayout& layout) {
  AcrossRows lanes;
  for (int lane = 0; lane < kLanes; ++lane) {
    const int row = outputs.first + lesser(side * kLanes + lane, outputs.count - 1);
    lanes.rows[lane] = row_start<Format>(*outputs.weight, row, layout);
  }
  return lanes;
}

template <class Traits>
class Panel {
 public:
  static constexpr int kCols = kPanelCols;
  using Inputs = QuantizedInputs<Traits>;

  GEMLET_INLINE static void prepare(const float* values, int /*available*/, Inputs& out) { quantize(values, out); }

  // Takes the columns [first_col, first_col + cols).
  template <class Format>
  static void unpack(const Outputs& outputs, int first_col, int cols, Panel& panel) {
    const AffineLayout layout(*outputs.weight);
    for (int side = 0; side < 2; ++side) {
      AcrossRows lanes = rows_of<Format>(outputs, side, layout);
      for (size_t b = 0; b < static_cast<size_t>(cols) / 32; ++b) {
        lanes.current_block = static_cast<int>(first_col / 32 + b);
        Block block = decode_block<Format>(lanes, layout);
        arrange_for_tiles(block.codes);
        GEMLET_UNROLL for (int i = 0; i < 8; ++i) {
          panel.runs_[8 * b / kWordsPerRun + i / kWordsPerRun].codes[8 * b % kWordsPerRun + i % kWordsPerRun][side] =
              block.codes[i];
        }
        GEMLET_UNROLL for (int run = 0; run * Traits::kRun < 32; ++run) {
          Run& out = panel.runs_[8 * b / kWordsPerRun + run];
          out.scale[side] = block.scale[run];
          if constexpr (Traits::kOffsets) out.offset[side] = block.offset[run];
        }
      }
    }
  }

  // Adds the products with the first kRows inputs of a tile to `totals`.
  template <int kRows>
  GEMLET_INLINE void multiply(const Inputs* inputs, int cols, RowTotals* totals, Prefetcher& prefetcher) const {
    RowTotals held[kRows];
    RowTotals* const sums = kIsWide ? held : totals;
    if constexpr (kIsWide) copy_totals<kRows>(totals, held);
    const Run* weights = runs_;
    for (int col = 0; col < cols; col += Inputs::kCount, inputs += kTileRows) {
      prefetcher.step(inputs);
      GEMLET_UNROLL for (int run = 0; run < Inputs::kRuns; ++run, ++weights) {
        TileDots<kRows, Traits::kMaxCode> dots;
        dots.multiply(weights->codes, [&](int r) GEMLET_INLINE_LAMBDA { return inputs[r].codes + run * Traits::kRun; });
        GEMLET_UNROLL for (int r = 0; r < kRows; ++r) {
          const Floats input_scale = splat(inputs[r].scale);
          const Floats input_sum = splat(inputs[r].sums[run]);
          GEMLET_UNROLL for (int side = 0; side < 2; ++side) {
            sums[r][side] = add_run<Traits>(sums[r][side], dots.total(r, side), weights->scale[side],
                                            weights->offset[side], input_scale, input_sum);
            if constexpr (kIsWide) pin(sums[r][side]);
          }
        }
        if constexpr (!kIsWide) asm volatile("" ::: "memory");  // Leaves the registers to the dots.
      }
    }
    if constexpr (kIsWide) copy_totals<kRows>(held, totals);
  }

 private:
  static constexpr int kWordsPerRun = Traits::kRun / 4;

  // The weights that share a scale.
  struct Run {
    Words codes[kWordsPerRun][2];
    Floats scale[2];
    Floats offset[2];
  };

  Run runs_[kCols / Traits::kRun];
};

}  // namespace gemlet::cpu::GEMLET_ISA::many_rows
