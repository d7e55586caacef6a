// A panel: a stretch of two vectors of weight rows, unpacked to bytes with a lane for each output. Past the unpacking,
// formats differ only in their Codes.
#pragma once

#include "backend/cpu/kernels.h"
#include "backend/cpu/simd/formats.h"
#include "backend/cpu/simd/quantize.h"
#include "backend/cpu/simd/tile_dots.h"

namespace gemlet::cpu::GEMLET_ISA::many_rows {

constexpr int kTileRows = 4;  // With two vectors of outputs, eight sums: what AVX2's registers hold.
constexpr int kOutputs = 2 * kLanes;
constexpr int kPanelCols = 1024;  // A panel of bytes this long stays in the first-level cache.

using RowTotals = Floats[2];  // One input row's results.

// Brings what comes next into the second-level cache, a little at each turn of the arithmetic.
struct Prefetcher {
  const uint8_t* weights;  // Of the next panel.
  const uint8_t* weights_end;
  size_t tile_bytes;  // From some inputs to those of the next tile; 0 if all stay in that cache anyway.

  template <class Inputs>
  GEMLET_INLINE void step(const Inputs* inputs) {
    if (weights < weights_end) {
      GEMLET_UNROLL for (int i = 0; i * 32 < Inputs::kCount; ++i, weights += 64) __builtin_prefetch(weights, 0, 2);
    }
    if (tile_bytes == 0) return;
    GEMLET_UNROLL for (size_t line = 0; line < kTileRows * sizeof(Inputs); line += 64) {
      __builtin_prefetch(reinterpret_cast<const uint8_t*>(inputs) + tile_bytes + line, 0, 2);
    }
  }

  // For inputs too long for one step: two lines of the next tile's at each turn.
  GEMLET_INLINE void fetch(const void* inputs, ptrdiff_t turn) {
    if (weights < weights_end) {
      __builtin_prefetch(weights, 0, 2);
      weights += 64;
    }
    const uint8_t* lines = static_cast<const uint8_t*>(inputs) + tile_bytes + 128 * turn;
    __builtin_prefetch(lines, 0, 2);
    __builtin_prefetch(lines + 64, 0, 2);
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
      for (unsigned b = 0; b < static_cast<unsigned>(cols) / 32; ++b) {
        lanes.current_block = static_cast<int>(first_col / 32 + b);
        Block block = decode_block<Format>(lanes, layout);
        arrange_for_tiles(block.codes);
        GEMLET_UNROLL for (int i = 0; i < 8; ++i) {
          panel.runs_[(8 * b + i) / kWordsPerRun].codes[(8 * b + i) % kWordsPerRun][side] = block.codes[i];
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
            totals[r][side] = add_run<Traits>(totals[r][side], dots.total(r, side), weights->scale[side],
                                              weights->offset[side], input_scale, input_sum);
          }
        }
        asm volatile("" ::: "memory");  // Keeps the totals in memory, and the registers for the dots.
      }
    }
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
