// Products with unquantised rows: float weights, and the keys of attention. Inputs stay float32.
#pragma once

#include "backend/cpu/kernels.h"
#include "backend/cpu/simd/vectors.h"

namespace gemlet::cpu::GEMLET_ISA::float_rows {

template <Encoding kType>
constexpr int kValueBytes = kType == Encoding::f32 ? 4 : 2;

template <Encoding kType>
GEMLET_INLINE Floats load_values(const uint8_t* row, ptrdiff_t col) {
  if constexpr (kType == Encoding::f32) return load<Floats>(row + 4 * col);
  const auto halves = load<Shorts>(row + 2 * col);
  return kType == Encoding::f16 ? from_f16(halves) : from_bf16(halves);
}

// sum_of each of four vectors, in fewer steps and another order.
GEMLET_INLINE Floats4 sums_of(const Floats (&vectors)[4]) {
  const Chunks parts =
      transpose({as<Words>(vectors[0]), as<Words>(vectors[1]), as<Words>(vectors[2]), as<Words>(vectors[3])});
  const Floats by_quad =
      (as<Floats>(parts.word[0]) + as<Floats>(parts.word[1])) + (as<Floats>(parts.word[2]) + as<Floats>(parts.word[3]));
  Floats4 sums = quad_of(by_quad, 0);
  GEMLET_UNROLL for (int i = 1; i < kQuads; ++i) sums += quad_of(by_quad, i);
  return sums;
}

// Each of kRows inputs, `stride` apart and padded with zeros to whole vectors, times each of four stored rows. Unless
// `ahead` is 0, the memory that far past each stored row is fetched on the way.
template <Encoding kType, int kRows>
GEMLET_INLINE void dot_tile(const float* inputs, ptrdiff_t stride, const uint8_t* const* stored, int cols,
                            ptrdiff_t ahead, Floats4* out) {
  Floats totals[kRows][4] = {};
  const auto add = [&](int col, auto keep) GEMLET_INLINE_LAMBDA {
    Floats input[kRows];
    GEMLET_UNROLL for (int r = 0; r < kRows; ++r) input[r] = load<Floats>(inputs + r * stride + col);
    GEMLET_UNROLL for (int i = 0; i < 4; ++i) {
      if constexpr (kRows < 3) __builtin_prefetch(stored[i] + col * kValueBytes<kType> + ahead);
      const Floats values = keep(load_values<kType>(stored[i], col));
      GEMLET_UNROLL for (int r = 0; r < kRows; ++r) totals[r][i] = fma(input[r], values, totals[r][i]);
    }
  };
  int col = 0;
  for (; col + kLanes <= cols; col += kLanes) add(col, [](Floats values) { return values; });
  if (col < cols) add(col, [&](Floats values) { return only_where(lane_numbers() + col < cols, values); });
  GEMLET_UNROLL for (int r = 0; r < kRows; ++r) out[r] = sums_of(totals[r]);
}

// As dot_tile for any number of inputs, handing each one's four results to take(row, results).
template <Encoding kType, class Take>
GEMLET_INLINE void dot_rows(const float* inputs, ptrdiff_t stride, int rows, const uint8_t* const* stored, int cols,
                            ptrdiff_t ahead, Take take) {
  for (int row = 0; row < rows; row += 3) {
    Floats4 results[3];
    const int tile = lesser(3, rows - row);
    if (tile == 3) {
      dot_tile<kType, 3>(inputs + row * stride, stride, stored, cols, ahead, results);
    } else if (tile == 2) {
      dot_tile<kType, 2>(inputs + row * stride, stride, stored, cols, ahead, results);
    } else {
      dot_tile<kType, 1>(inputs + row * stride, stride, stored, cols, ahead, results);
    }
    for (int r = 0; r < tile; ++r) take(row + r, results[r]);
  }
}

inline ptrdiff_t padded(int cols) { return (cols + kLanes - 1) / kLanes * kLanes; }

inline size_t prepared_bytes(int rows, int cols) { return sizeof(float) * rows * padded(cols); }

inline void prepare(const float* values, int row, int cols, uint8_t* prepared) {
  float* out = reinterpret_cast<float*>(prepared) + row * padded(cols);
  store(out + padded(cols) - kLanes, Floats{});
  __builtin_memcpy(out, values, sizeof(float) * cols);
}

template <Encoding kType>
void multiply(const Outputs& outputs, const uint8_t* prepared, int rows, uint8_t* /*scratch*/) {
  const Matrix& weight = *outputs.weight;
  const int count = outputs.count;
  constexpr int kRowsAtOnce = 12;  // These stay in cache while the weight rows take turns.
  const ptrdiff_t row_bytes = static_cast<ptrdiff_t>(weight.cols) * kValueBytes<kType>;
  for (int first_row = 0; first_row < rows; first_row += kRowsAtOnce) {
    const float* inputs = reinterpret_cast<const float*>(prepared) + first_row * padded(weight.cols);
    for (int done = 0; done < count; done += 4) {
      const uint8_t* stored[4];
      for (int i = 0; i < 4; ++i) stored[i] = weight.data + (outputs.first + lesser(done + i, count - 1)) * row_bytes;
      dot_rows<kType>(inputs, padded(weight.cols), lesser(kRowsAtOnce, rows - first_row), stored, weight.cols,
                      4 * row_bytes, [&](int row, Floats4 results) {
                        float* destination =
                            outputs.out + static_cast<ptrdiff_t>(first_row + row) * outputs.stride + done;
                        for (int i = 0; i < lesser(4, count - done); ++i) destination[i] = results[i];
                      });
    }
  }
}

template <Encoding kType>
constexpr ProductKernel kKernel = {prepared_bytes, prepare, multiply<kType>, kMaxOutputsPerCall};

}  // namespace gemlet::cpu::GEMLET_ISA::float_rows
