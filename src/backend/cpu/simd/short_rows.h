// Products of rows that are rounded to int16, of which x86 multiplies twice as many in a cycle as it does floats.
//
// Each run of 256 values is scaled until its length as a vector is just under the root of 2^31. No product of two runs
// can then overflow, and rounding costs 0.01% of a run's length, a tenth of what bfloat16 does.
#pragma once

#include "backend/cpu/simd/elementwise.h"
#include "backend/cpu/tower_kernels.h"

namespace gemlet::cpu::GEMLET_ISA::short_rows {

constexpr int kRun = 256;
constexpr int kTileRows = kIsWide ? 8 : 6;  // With two vectors of lanes, twelve sums are what AVX2's registers hold.
constexpr int kPanelRows = 2 * kLanes;

// Sums products of int16 values, two to a lane.
class PairDot {
 public:
#ifdef __aarch64__
  GEMLET_INLINE void add(Words a, Words b) {
    low_ = vmlal_s16(low_, vget_low_s16(as<int16x8_t>(a)), vget_low_s16(as<int16x8_t>(b)));
    high_ = vmlal_high_s16(high_, as<int16x8_t>(a), as<int16x8_t>(b));
  }
  GEMLET_INLINE void keep() const {}
  GEMLET_INLINE Floats total() const { return to_floats(vpaddq_s32(low_, high_)); }

 private:
  int32x4_t low_{};
  int32x4_t high_{};
#else
  GEMLET_INLINE void add(Words a, Words b) {
#ifdef GEMLET_DOT_INSTRUCTION
    sums_ = as<Words>(GEMLET_WIDE(dpwssd_epi32)(raw(sums_), raw(a), raw(b)));
#else
    sums_ += as<Words>(GEMLET_WIDE(madd_epi16)(raw(a), raw(b)));
#endif
  }
  GEMLET_INLINE void keep() const { pin(sums_); }  // In an unrolled loop, stops the compiler from reordering the sum.
  GEMLET_INLINE Floats total() const { return to_floats(sums_); }

 private:
  Words sums_{};
#endif
};

GEMLET_INLINE int runs_in(int cols) { return (cols + kRun - 1) / kRun; }

// A packed row is its codes, padded with zeros to a multiple of 16, and then a scale for each run.
GEMLET_INLINE ptrdiff_t code_bytes(int cols) { return ptrdiff_t{32} * ((cols + 15) / 16); }
inline size_t packed_bytes(int cols) { return code_bytes(cols) + ptrdiff_t{32} * ((runs_in(cols) + 7) / 8); }

// Adding 1.5 * 2^23 leaves the nearest integer in the low bits.
GEMLET_INLINE Words rounded(Floats values, Floats factor) { return as<Words>(fma(values, factor, splat(0x1.8p23F))); }

// For a run with this sum of squares and this largest square, in a float or in each lane.
template <class Value>
GEMLET_INLINE Value squared_scale(Value squares, Value largest) {
  constexpr float kLongest = 46300;
  constexpr float kLargest = 32760;
  return greater(greater(Value{} + 1e-36F, largest / (kLargest * kLargest)), squares / (kLongest * kLongest));
}

// Returns the scale, through which a NaN reaches the result.
GEMLET_INLINE float pack_run(const float* values, int count, uint8_t* codes) {
  Floats squares{};
  Floats largest{};
  elementwise::for_each_vector(count, [&](auto at) GEMLET_INLINE_LAMBDA {
    const Floats square = at.read(values) * at.read(values);
    squares += square;
    largest = greater(largest, square);
  });
  const float scale = __builtin_sqrtf(squared_scale(sum_of(squares), max_of(largest)));
  const Floats factor = splat(1 / scale);
  elementwise::for_each_vector(count, [&](auto at) GEMLET_INLINE_LAMBDA {
    store(codes + 2 * at.index, __builtin_convertvector(rounded(at.read(values), factor), Shorts));
  });
  return scale;
}

inline void pack(const float* values, int cols, uint8_t* out) {
  uint8_t* scales = out + code_bytes(cols);
  __builtin_memset(scales - 32, 0, 32);
  for (ptrdiff_t first = 0; first < cols; first += kRun, scales += sizeof(float)) {
    store(scales, pack_run(values + first, lesser<int>(kRun, cols - first), out + 2 * first));
  }
}

// One run of kPanelRows rows, with a lane for each.
struct PanelRun {
  Words pairs[kRun / 2][2];
  Floats scales[2];
};

// The last row stands in for any that a panel has too few.
inline void make_panel(const PackedRows& packed, PanelRun* panel) {
  const size_t row_bytes = packed_bytes(packed.cols);
  for (int side = 0; side < 2; ++side) {
    const uint8_t* rows[kLanes];
    for (int lane = 0; lane < kLanes; ++lane) {
      rows[lane] = packed.data + lesser(side * kLanes + lane, packed.rows - 1) * row_bytes;
    }
    for (size_t col = 0; col < static_cast<size_t>(packed.cols); col += 8) {
      const Chunks chunks = gather_chunks([&](int lane) GEMLET_INLINE_LAMBDA { return rows[lane] + 2 * col; });
      GEMLET_UNROLL for (int i = 0; i < 4; ++i) panel[col / kRun].pairs[col % kRun / 2 + i][side] = chunks.word[i];
    }
    for (int run = 0; run < runs_in(packed.cols); ++run) {
      const ptrdiff_t offset = code_bytes(packed.cols) + ptrdiff_t{4} * run;
      panel[run].scales[side] = as<Floats>(per_lane([&](int lane) { return load<uint32_t>(rows[lane] + offset); }));
    }
  }
}

// kTileRows packed rows from `first` on. The last row stands in for any past it.
class Tile {
 public:
  GEMLET_INLINE Tile(const PackedRows& packed, int first) : cols_(packed.cols) {
    const size_t row_bytes = packed_bytes(packed.cols);
    GEMLET_UNROLL for (int r = 0; r < kTileRows; ++r) {
      rows_[r] = packed.data + lesser(first + r, packed.rows - 1) * row_bytes;
    }
  }

  // Calls take(row, side, products, scale) with one run of each row times each half of the panel, short of the scale.
  // It may be limited to the run's columns in [first, last], where `first` is even.
  template <class Take>
  GEMLET_INLINE void multiply(int run, const PanelRun& panel, Take take, int first = 0, int last = kRun - 1) const {
    PairDot dots[kTileRows][2];
    const Words* pairs = panel.pairs[first / 2];
    const ptrdiff_t end = 2 * lesser<ptrdiff_t>(cols_, kRun * run + last + 1);
    ptrdiff_t offset = ptrdiff_t{2} * (kRun * run + first);
    do {
      Words left = pairs[0];
      Words right = pairs[1];
      pin(left);
      pin(right);
      GEMLET_UNROLL for (int r = 0; r < kTileRows; ++r) {
        const Words two = splat(load<uint32_t>(rows_[r] + offset));
        dots[r][0].add(left, two);
        dots[r][1].add(right, two);
      }
      pairs += 2;
      offset += 4;
    } while (offset < end);
    GEMLET_UNROLL for (int r = 0; r < kTileRows; ++r) {
      const Floats scale = splat(load<float>(rows_[r] + code_bytes(cols_) + ptrdiff_t{4} * run));
      GEMLET_UNROLL for (int side = 0; side < 2; ++side)
          take(r, side, dots[r][side].total(), scale * panel.scales[side]);
    }
  }

 private:
  const uint8_t* rows_[kTileRows];
  int cols_;
};

}  // namespace gemlet::cpu::GEMLET_ISA::short_rows
