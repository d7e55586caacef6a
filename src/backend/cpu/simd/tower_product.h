// A tower's linear layer, for weights of any format. Some weight rows are decoded and rounded into panels, which stay
// in the second-level cache while every input row passes over them.
#pragma once

#include "backend/cpu/simd/short_rows.h"
#include "base/dequantize.h"

namespace gemlet::cpu::GEMLET_ISA::tower_product {

using namespace short_rows;

// Writes up to a vector past the row's end.
inline void decode_row(const Matrix& weight, int row, float* out) {
  const Encoding type = weight.format.encoding;
  if (type != Encoding::bf16 && type != Encoding::f16) return dequantize_row(weight, row, out);
  const uint8_t* halves = weight.data + ptrdiff_t{2} * row * weight.cols;
  for (ptrdiff_t col = 0, cols = weight.cols; col < cols; col += kLanes) {
    __builtin_prefetch(halves + 2 * col + 4096, 0, 2);  // The processor's own fetching stops at each page.
    const auto stored = load<Shorts>(halves + 2 * col);
    store(out + col, type == Encoding::bf16 ? from_bf16(stored) : from_f16(stored));
  }
}

GEMLET_INLINE size_t panel_bytes(int cols, int outputs) {
  return sizeof(PanelRun) * runs_in(cols) * ((outputs + kPanelRows - 1) / kPanelRows);
}

// The panels, the packed rows of one of them, and one decoded row.
inline size_t scratch_bytes(int cols, int outputs) {
  return panel_bytes(cols, outputs) + kPanelRows * packed_bytes(cols) + sizeof(float) * (cols + kLanes);
}

inline const PanelRun* make_panels(const PackedProduct& product, uint8_t* scratch) {
  const int cols = product.in.cols;
  uint8_t* packed = scratch + panel_bytes(cols, product.count);
  auto* decoded = reinterpret_cast<float*>(packed + kPanelRows * packed_bytes(cols));
  for (int done = 0; done < product.count; done += kPanelRows) {
    const int count = lesser(kPanelRows, product.count - done);
    for (int i = 0; i < count; ++i) {
      decode_row(*product.weight, product.first + done + i, decoded);
      pack(decoded, cols, packed + i * packed_bytes(cols));
    }
    make_panel({packed, count, cols}, reinterpret_cast<PanelRun*>(scratch + panel_bytes(cols, done)));
  }
  return reinterpret_cast<PanelRun*>(scratch);
}

GEMLET_INLINE void write_clamped(const Floats (&totals)[2], const PackedProduct& product, int count, float* out) {
  const auto clamped = [&](Floats x) { return lesser(splat(product.most), greater(splat(product.least), x)); };
  if (count >= kPanelRows) {
    store(out, clamped(totals[0]));
    store(out + kLanes, clamped(totals[1]));
  } else {
    const Floats results[2] = {clamped(totals[0]), clamped(totals[1])};
    __builtin_memcpy(out, results, sizeof(float) * count);
  }
}

inline void multiply(const PackedProduct& product, uint8_t* scratch) {
  const PanelRun* panels = make_panels(product, scratch);
  const int runs = runs_in(product.in.cols);
  for (int row = 0; row < product.in.rows; row += kTileRows) {
    const Tile tile(product.in, row);
    const PanelRun* panel = panels;
    for (int done = 0; done < product.count; done += kPanelRows) {
      Floats totals[kTileRows][2];
      GEMLET_UNROLL for (auto& pair : totals) pair[0] = pair[1] = Floats{};
      for (int run = 0; run < runs; ++run) {
        tile.multiply(run, *panel++, [&](int r, int side, Floats products, Floats scale) GEMLET_INLINE_LAMBDA {
          totals[r][side] = fma(products, scale, totals[r][side]);
        });
      }
      for (int r = 0; r < lesser(kTileRows, product.in.rows - row); ++r) {
        write_clamped(totals[r], product, product.count - done, product.out + (row + r) * product.stride + done);
      }
    }
  }
}

}  // namespace gemlet::cpu::GEMLET_ISA::tower_product
