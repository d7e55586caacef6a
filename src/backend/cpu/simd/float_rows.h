// Products of unquantised weights with 1 to 8 rows, which stay float32.
#pragma once

#include "backend/cpu/kernels.h"
#include "backend/cpu/simd/formats.h"

namespace gemlet::cpu::GEMLET_ISA::float_rows {

template <Encoding kType>
GEMLET_INLINE Floats load_values(const uint8_t* row, ptrdiff_t col) {
  if constexpr (kType == Encoding::f32) return load<Floats>(row + 4 * col);
  const auto halves = load<Shorts>(row + 2 * col);
  return kType == Encoding::f16 ? from_f16(halves) : from_bf16(halves);
}

// Each of kRows inputs, `stride` apart and padded with zeros to whole vectors, times each of four stored rows.
template <Encoding kType, int kRows>
void dot_tile(const float* inputs, ptrdiff_t stride, const uint8_t* const* stored, int cols, Floats4* out) {
  Floats totals[kRows][4] = {};
  const auto add = [&](int col, auto keep) GEMLET_INLINE_LAMBDA {
    Floats input[kRows];
    GEMLET_UNROLL for (int r = 0; r < kRows; ++r) input[r] = load<Floats>(inputs + r * stride + col);
    GEMLET_UNROLL for (int i = 0; i < 4; ++i) {
      __builtin_prefetch(stored[i] + col * Unquantized<kType>::kValueBytes + kPrefetchBytes);
      const Floats values = keep(load_values<kType>(stored[i], col));
      GEMLET_UNROLL for (int r = 0; r < kRows; ++r) totals[r][i] = fma(input[r], values, totals[r][i]);
    }
  };
  int col = 0;
  for (; col + kLanes <= cols; col += kLanes) add(col, [](Floats values) { return values; });
  if (col < cols) add(col, [&](Floats values) { return only_where(lane_numbers() + col < cols, values); });
  GEMLET_UNROLL for (int r = 0; r < kRows; ++r) out[r] = sums_of(totals[r]);
}

inline ptrdiff_t padded(int cols) { return (cols + kLanes - 1) / kLanes * kLanes; }

inline size_t prepared_bytes(int rows, int cols) { return sizeof(float) * rows * padded(cols); }

inline void prepare(const float* values, int row, int cols, uint8_t* prepared) {
  float* out = reinterpret_cast<float*>(prepared) + row * padded(cols);
  store(out + padded(cols) - kLanes, Floats{});
  __builtin_memcpy(out, values, sizeof(float) * cols);
}

// The four stored rows of a tile come from the four quarters of the outputs, so that each is part of a long stream.
template <Encoding kType>
void multiply(const Outputs& outputs, const uint8_t* prepared, int rows, uint8_t* /*scratch*/) {
  const auto& [weight, first, count, out, out_stride] = outputs;
  const int cols = weight->cols;
  const int quarter = (count + 3) / 4;
  for (int done = 0; done < quarter; ++done) {
    const uint8_t* stored[4];
    for (int i = 0; i < 4; ++i) {
      stored[i] = weight->data +
                  ptrdiff_t{first + lesser(done + i * quarter, count - 1)} * cols * Unquantized<kType>::kValueBytes;
    }
    Floats4 results[3];
    for (ptrdiff_t row = 0; row < rows; ++row) {
      if (row % 3 == 0) {
        const auto tile = rows - row >= 3   ? dot_tile<kType, 3>
                          : rows - row == 2 ? dot_tile<kType, 2>
                                            : dot_tile<kType, 1>;
        tile(reinterpret_cast<const float*>(prepared) + row * padded(cols), padded(cols), stored, cols, results);
      }
      for (int i = 0; i < 4 && done + i * quarter < count; ++i) {
        out[row * out_stride + done + i * quarter] = results[row % 3][i];
      }
    }
  }
}

template <Encoding kType>
constexpr ProductKernel kKernel = {prepared_bytes, prepare, multiply<kType>, kMaxOutputsPerCall};

}  // namespace gemlet::cpu::GEMLET_ISA::float_rows
