// Quantised products for prompts, which are bound by arithmetic. Two vectors of weight rows are unpacked into a panel
// of bytes, a lane for each output, and every input row then passes over the panel. Past the unpacking, formats differ
// only in their Codes.
#pragma once

#include "backend/cpu/kernels.h"
#include "backend/cpu/simd/formats.h"
#include "backend/cpu/simd/quantize.h"

namespace gemlet::cpu::GEMLET_ISA::many_rows {

constexpr int kTileRows = 4;  // With two vectors of outputs, eight sums: what AVX2's registers hold.
constexpr int kOutputs = 2 * kLanes;
constexpr int kPanelCols = 1024;  // A panel this long stays in the first-level cache.

// The weights of a panel that share a scale.
template <class Traits>
struct PanelRun {
  Words codes[Traits::kRun / 4][2];
  Floats scale[2];
  Floats offset[2];
};

// Inputs lie tile by tile, with the rows of a tile side by side.
template <class Traits>
size_t prepared_bytes(int rows, int cols) {
  using Inputs = QuantizedInputs<Traits>;
  return sizeof(Inputs) * (cols / Inputs::kCount) * ((rows + kTileRows - 1) / kTileRows * kTileRows);
}

template <class Traits>
void prepare(const float* values, int row, int cols, uint8_t* prepared) {
  using Inputs = QuantizedInputs<Traits>;
  auto* out =
      reinterpret_cast<Inputs*>(prepared + prepared_bytes<Traits>(row - row % kTileRows, cols)) + row % kTileRows;
  for (int col = 0; col < cols; col += Inputs::kCount, out += kTileRows) quantize(values + col, *out);
}

// Unpacks the columns [first_col, first_col + cols) of the rows from `first`. The last row stands in for any past it.
template <class Format, class Traits>
void unpack(const Matrix& weight, int first, int count, int first_col, int cols, PanelRun<Traits>* panel) {
  constexpr int kWordsPerRun = Traits::kRun / 4;
  const AffineLayout layout(weight);
  for (int side = 0; side < 2; ++side) {
    AcrossRows lanes;
    for (int lane = 0; lane < kLanes; ++lane) {
      lanes.rows[lane] = row_start<Format>(weight, first + lesser(side * kLanes + lane, count - 1), layout);
    }
    for (unsigned b = 0; b < static_cast<unsigned>(cols) / 32; ++b) {
      lanes.current_block = static_cast<int>(first_col / 32 + b);
      const Block block = decode_block<Format>(lanes, layout);
      GEMLET_UNROLL for (int i = 0; i < 8; ++i) {
        panel[(8 * b + i) / kWordsPerRun].codes[(8 * b + i) % kWordsPerRun][side] = block.codes[i];
      }
      GEMLET_UNROLL for (int run = 0; run * Traits::kRun < 32; ++run) {
        PanelRun<Traits>& out = panel[8 * b / kWordsPerRun + run];
        out.scale[side] = block.scale[run];
        if constexpr (Traits::kOffsets) out.offset[side] = block.offset[run];
      }
    }
  }
}

// Memory that is fetched a line at a time during the arithmetic, so that the next panel finds it in cache.
struct Prefetcher {
  const uint8_t* next;
  const uint8_t* end;

  GEMLET_INLINE void step() {
    if (next < end) {
      __builtin_prefetch(next, 0, 2);
      next += 64;
    }
  }
};

// Adds the products of one tile of inputs and a panel to `totals`, [kTileRows, 2].
template <class Traits>
GEMLET_INLINE void multiply_tile(const PanelRun<Traits>* panel, const QuantizedInputs<Traits>* inputs, int cols,
                                 Floats* totals, Prefetcher& prefetcher) {
  using Inputs = QuantizedInputs<Traits>;
  for (int col = 0; col < cols; col += Inputs::kCount, inputs += kTileRows) {
    GEMLET_UNROLL for (int i = 0; i < Inputs::kCount / 32; ++i) prefetcher.step();
    GEMLET_UNROLL for (int run = 0; run < Inputs::kRuns; ++run, ++panel) {
      ByteDot<Traits::kMaxCode> dots[kTileRows][2];
      GEMLET_UNROLL for (int word = 0; word < Traits::kRun / 4; ++word) {
        Words left = panel->codes[word][0];
        Words right = panel->codes[word][1];
        pin(left);
        pin(right);
        GEMLET_UNROLL for (int r = 0; r < kTileRows; ++r) {
          const Words four = splat(load<uint32_t>(inputs[r].codes + run * Traits::kRun + 4 * word));
          dots[r][0].add(word, left, four);
          dots[r][1].add(word, right, four);
        }
      }
      GEMLET_UNROLL for (int r = 0; r < kTileRows; ++r) {
        GEMLET_UNROLL for (int side = 0; side < 2; ++side) {
          totals[2 * r + side] =
              add_run<Traits>(totals[2 * r + side], dots[r][side].total(), panel->scale[side], panel->offset[side],
                              splat(inputs[r].scale), splat(inputs[r].sums[run]));
        }
      }
      asm volatile("" ::: "memory");  // Keeps the totals in memory, and the registers for the dots.
    }
  }
}

template <class Traits>
using Unpack = void (*)(const Matrix&, int, int, int, int, PanelRun<Traits>*);

template <class Traits>
struct Scratch {
  PanelRun<Traits> panel[kPanelCols / Traits::kRun];
  Floats totals[kMaxRowsPerCall][2];
};

template <class Traits>
__attribute__((noinline)) void multiply_panels(Unpack<Traits> unpack_panel, Prefetcher prefetcher, const Matrix& weight,
                                               int first, int count, const uint8_t* prepared, int rows,
                                               Scratch<Traits>& scratch) {
  using Inputs = QuantizedInputs<Traits>;
  __builtin_memset(scratch.totals, 0, sizeof scratch.totals[0] * ((rows + kTileRows - 1) / kTileRows * kTileRows));
  for (int first_col = 0; first_col < weight.cols; first_col += kPanelCols) {
    const int cols = lesser(kPanelCols, weight.cols - first_col);
    unpack_panel(weight, first, count, first_col, cols, scratch.panel);
    for (int row = 0; row < rows; row += kTileRows) {
      const auto* tile = reinterpret_cast<const Inputs*>(prepared + prepared_bytes<Traits>(row, weight.cols));
      multiply_tile(scratch.panel, tile + first_col / Inputs::kCount * kTileRows, cols, &scratch.totals[0][0] + 2 * row,
                    prefetcher);
    }
  }
}

template <class Format, class Traits>
void multiply(const Outputs& outputs, const uint8_t* prepared, int rows, uint8_t* scratch_memory) {
  const Matrix& weight = *outputs.weight;
  const int first = outputs.first;
  const int count = outputs.count;
  static_assert(sizeof(Scratch<Traits>) <= kMultiplyScratchBytes);
  auto& scratch = *reinterpret_cast<Scratch<Traits>*>(scratch_memory);
  const AffineLayout layout(weight);
  const RowStart following = row_start<Format>(weight, first + count, layout);
  const RowStart end = row_start<Format>(weight, first + 2 * count, layout);
  for (ptrdiff_t line = 0; IsAffine<Format> && line < end.scales - following.scales; line += 64) {
    __builtin_prefetch(following.scales + line, 0, 2);
    __builtin_prefetch(following.biases + line, 0, 2);
  }

  multiply_panels<Traits>(unpack<Format, Traits>, {following.codes, end.codes}, weight, first, count, prepared, rows,
                          scratch);
  for (ptrdiff_t row = 0; row < rows; ++row) {
    if (count == kOutputs) {  // A length that the compiler knows needs no call.
      __builtin_memcpy(outputs.out + row * outputs.stride, scratch.totals[row], sizeof(float) * kOutputs);
    } else {
      __builtin_memcpy(outputs.out + row * outputs.stride, scratch.totals[row], sizeof(float) * count);
    }
  }
}

template <class Format, class Traits = typename Format::Traits>
constexpr ProductKernel kKernel = {prepared_bytes<Traits>, prepare<Traits>, multiply<Format, Traits>, kOutputs};

}  // namespace gemlet::cpu::GEMLET_ISA::many_rows
