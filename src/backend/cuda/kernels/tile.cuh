// Reads the tiles of layout.h.
#pragma once

#include <algorithm>
#include <utility>

#include "backend/cuda/kernels/codebooks.cuh"
#include "backend/cuda/kernels/records.cuh"

namespace gemlet::cuda {

// A lane holds four pairs of values of each step, placed as multiply_bf16 wants its `a`. Pair p of a tile is pair p % 4
// of step p / 4.
__device__ inline int row_of_pair(int lane, int pair) { return lane / 4 + pair % 2 * 8; }
__device__ inline int col_of_pair(int lane, int pair) { return pair / 2 * 8 + lane % 4 * 2; }

// The records of the two rows that a lane sees are neighbours.
__device__ inline int record_index(int row) { return row % 8 * 2 + row / 8; }

// The tiles read themselves through one of these two.
struct PlainLoad {
  template <int kCount>
  __device__ Words<kCount> words(const uint8_t* array, int index) const {
    return reinterpret_cast<const Words<kCount>*>(array)[index];
  }
};

// For global memory that is not read again.
struct LoadOnce {
  template <int kCount>
  __device__ Words<kCount> words(const uint8_t* array, int index) const {
    constexpr int kAtOnce = alignof(Words<kCount>) / sizeof(uint32_t);
    Words<kCount> loaded;
#pragma unroll
    for (int i = 0; i < kCount; i += kAtOnce) {
      load_once<kAtOnce>(loaded.at + i, reinterpret_cast<const Words<kCount>*>(array)[index].at + i);
    }
    return loaded;
  }
};

// One lane's part of a tile of integer codes.
//
// A plane of n bits gives each lane n words. The two codes of a pair lie at the same place in a word's two halves, so
// one mask puts both into the mantissas of two bfloat16: the low plane reads as 128 + code, and the high plane as
// 2048 + 16 * code.
template <Scaling kScaling, int kBits>
class CodedTile {
 public:
  static constexpr int kSteps = 4;
  static constexpr int kBytes = Layout{kScaling, kBits}.tile_bytes();

  CodedTile() = default;
  template <class Load = PlainLoad>
  __device__ CodedTile(const uint8_t* tile, int lane, Load load = {})
      : low_(load.template words<kLowBits>(tile, lane)) {
    static_assert(kBytes == kCodeBytes + kStripRows * sizeof(Scales));
    if constexpr (kHighBits > 0) high_ = load.template words<kHighBits>(tile + kWarp * sizeof(low_), lane);
    const auto words = load.template words<sizeof(records_) / 4>(tile + kCodeBytes, lane / 4);
    memcpy(records_, &words, sizeof(records_));
  }

  __device__ float2 values(int pair) const {
    float2 codes = unpack_bf16(low(pair));
    if constexpr (kHighBits > 0) {
      const float2 upper = unpack_bf16(high(pair));
      codes = {codes.x + upper.x, codes.y + upper.y};
    }
    const Scales& record = records_[pair % 2];
    const int group = pair / 4 / kGroupSteps;
    const float scale = record.scale(group);
    if constexpr (kHasOffsets) {
      return {fmaf(codes.x - kBias, scale, record.offset(group)), fmaf(codes.y - kBias, scale, record.offset(group))};
    } else if constexpr (kHighBits > 0) {
      return {(codes.x - kBias) * scale, (codes.y - kBias) * scale};
    } else {  // This bias has so few digits that its product with the scale is exact.
      return {fmaf(codes.x, scale, -kBias * scale), fmaf(codes.y, scale, -kBias * scale)};
    }
  }

  // The same in bfloat16. Where that holds the codes, both are scaled at once, with the scale in two pieces.
  __device__ uint32_t rounded(int pair) const {
    if constexpr (kHasOffsets || kHighBits > 0) return pack_bf16(values(pair));
    const auto codes = __hsub2(same_bits<__nv_bfloat162>(low(pair)), same_bits<__nv_bfloat162>(both_halves(kBias)));
    const float scale = records_[pair % 2].scale(pair / 4 / kGroupSteps);
    const auto upper = same_bits<__nv_bfloat162>(both_halves(scale));
    const auto lower =
        same_bits<__nv_bfloat162>(both_halves(scale - __uint_as_float(__float_as_uint(scale) & 0xffff0000)));
    return same_bits<uint32_t>(__hfma2(codes, upper, __hmul2(codes, lower)));
  }

  // sums += tile · inᵀ, where each `in` is two steps as load_matrices gives them. The tensor cores see exact integers,
  // and the scales apply to their float32 sums.
  __device__ void multiply(float (&sums)[4], const uint32_t (*in)[4]) const {
#pragma unroll
    for (int group = 0; group < Scales::kGroups; ++group) {
      float dots[4] = {};
      float in_sums[4] = {};
#pragma unroll
      for (int step = group * kGroupSteps; step < (group + 1) * kGroupSteps; ++step) {
        const auto add = [&](float(&to)[4], auto pair_at) {
          const uint32_t a[4] = {pair_at(4 * step), pair_at(4 * step + 1), pair_at(4 * step + 2),
                                 pair_at(4 * step + 3)};
          multiply_bf16(to, a, in[step / 2][step % 2 * 2], in[step / 2][step % 2 * 2 + 1]);
        };
        add(kHasOffsets ? in_sums : dots, [](int) { return both_halves(kHasOffsets ? 1 : -kBias); });
        add(dots, [this](int pair) { return low(pair); });
        if constexpr (kHighBits > 0) add(dots, [this](int pair) { return high(pair); });
      }
#pragma unroll
      for (int i = 0; i < 4; ++i) {
        const Scales& record = records_[i / 2];
        if constexpr (kHasOffsets) {
          dots[i] = fmaf(in_sums[i], -kBias, dots[i]);
          sums[i] = fmaf(in_sums[i], record.offset(group), sums[i]);
        }
        sums[i] = fmaf(dots[i], record.scale(group), sums[i]);
      }
    }
  }

 private:
  using Scales = Record<kScaling>;
  static constexpr int kLowBits = std::min(kBits, 4);
  static constexpr int kHighBits = kBits - kLowBits;
  static constexpr int kCodeBytes = Layout{kScaling, kBits}.code_bytes();
  static constexpr int kGroupSteps = kSteps / Scales::kGroups;
  static constexpr int kZeroCode = Layout{kScaling, kBits}.zero_code();
  static constexpr bool kHasOffsets = kZeroCode == 0;
  static constexpr float kBias = 128 + (kHighBits > 0 ? 2048 : 0) + kZeroCode;  // A bfloat16 holds it exactly.

  __device__ static uint32_t both_halves(float value) { return __byte_perm(__float_as_uint(value), 0, 0x3232); }

  template <int kWidth>
  __device__ static uint32_t field(const Words<kWidth>& plane, int pair, float base) {
    return mask_and_fill(plane.at[pair * kWidth / 16] >> (pair * kWidth % 16), ((1 << kWidth) - 1) * 0x10001,
                         both_halves(base));
  }
  __device__ uint32_t low(int pair) const { return field(low_, pair, 128); }
  __device__ uint32_t high(int pair) const { return field(high_, pair, 2048); }

  Words<kLowBits> low_;
  Words<(kHighBits > 0 ? kHighBits : 1)> high_;
  Scales records_[2];
};

// One lane's part of a tile of entries in a codebook.
//
// Each of a lane's 16 pairs comes from another entry, which it shares with the neighbours that hold the entry's other
// pairs. Those lanes all read the same 16 low bytes, one for each pair. The top bits are a word for each four lanes,
// with two bits for each pair: those of one entry, or one each of two. The signs are a word for each lane, with pair p
// at bit 15 - p of either half.
template <Scaling kScaling, int kBits, Codebook kCodebook>
class CodebookTile {
 public:
  static constexpr Layout kLayout = {kScaling, kBits, kCodebook};
  static constexpr int kSteps = 4;
  static constexpr int kBytes = kLayout.tile_bytes();

  CodebookTile() = default;
  template <class Load = PlainLoad>
  __device__ CodebookTile(const uint8_t* tile, int lane, Load load = {})
      : entries_(load.template words<4>(tile, lane / kLanesPerEntry)) {
    static_assert(kBytes == kRecordsAt + kStripRows * sizeof(Scales));
    if constexpr (kBits > 8) top_ = load.template words<1>(tile + kTopAt, lane / 4).at[0];
    if constexpr (kLanesPerEntry > 1) signs_ = load.template words<1>(tile + kSignsAt, lane).at[0];
    const auto words = load.template words<sizeof(records_) / 4>(tile + kRecordsAt, lane / 4);
    memcpy(records_, &words, sizeof(records_));
  }

  __device__ float2 values(int pair) const {
    const float2 both = unpack_bf16(levels(pair));
    const float scale = records_[pair % 2].scale(pair / 4 / kGroupSteps);
    return {both.x * scale, both.y * scale};
  }

  __device__ uint32_t rounded(int pair) const { return pack_bf16(values(pair)); }

  // As CodedTile's.
  __device__ void multiply(float (&sums)[4], const uint32_t (*in)[4]) const {
#pragma unroll
    for (int group = 0; group < Scales::kGroups; ++group) {
      float dots[4] = {};
#pragma unroll
      for (int step = group * kGroupSteps; step < (group + 1) * kGroupSteps; ++step) {
        const uint32_t a[4] = {levels(4 * step), levels(4 * step + 1), levels(4 * step + 2), levels(4 * step + 3)};
        multiply_bf16(dots, a, in[step / 2][step % 2 * 2], in[step / 2][step % 2 * 2 + 1]);
      }
#pragma unroll
      for (int i = 0; i < 4; ++i) sums[i] = fmaf(dots[i], records_[i / 2].scale(group), sums[i]);
    }
  }

 private:
  using Scales = Record<kScaling>;
  static constexpr int kGroupSteps = kSteps / Scales::kGroups;
  static constexpr int kLanesPerEntry = kLayout.entry_width() / 2;
  static constexpr int kTopAt = kLayout.entry_bytes();
  static constexpr int kSignsAt = kTopAt + kLayout.top_bytes();
  static constexpr int kRecordsAt = kLayout.code_bytes();

  // Every kernel gives a thread a lane with the same place among four.
  __device__ uint32_t levels(int pair) const {
    uint32_t entry = __byte_perm(entries_.at[pair / 4], 0, 0x4440 + pair % 4);
    if constexpr (kBits > 8) {
      const uint32_t top = kLanesPerEntry == 2 ? top_ >> threadIdx.x / 2 % 2 : top_;
      entry |= __funnelshift_r(top, top, 2 * pair - 8) & ((1 << kBits) - 256);
    }
    const uint32_t both = codebook_pair<kCodebook>(entry, threadIdx.x % kLanesPerEntry);
    return kLanesPerEntry > 1 ? both | (signs_ << pair & 0x80008000) : both;
  }

  Words<4> entries_;
  Scales records_[2];
  uint32_t top_;
  uint32_t signs_;
};

// One lane's part of a tile of floats: two runs of four words, which hold its pairs in order.
template <Scaling kScaling, int kBits>
class FloatTile {
 public:
  static constexpr int kSteps = Layout{kScaling, kBits}.tile_cols() / kStepCols;
  static constexpr int kBytes = Layout{kScaling, kBits}.tile_bytes();

  FloatTile() = default;
  template <class Load = PlainLoad>
  __device__ FloatTile(const uint8_t* tile, int lane, Load load = {})
      : runs_{load.template words<4>(tile, lane), load.template words<4>(tile, kWarp + lane)} {}

  __device__ float2 values(int pair) const {
    if constexpr (kScaling == Scaling::bf16) return unpack_bf16(word(pair));
    if constexpr (kScaling == Scaling::f16) return __half22float2(same_bits<__half2>(word(pair)));
    if constexpr (kScaling == Scaling::f32)
      return {__uint_as_float(word(2 * pair)), __uint_as_float(word(2 * pair + 1))};
  }

  __device__ uint32_t rounded(int pair) const {
    return kScaling == Scaling::bf16 ? word(pair) : pack_bf16(values(pair));
  }

  // What bfloat16 rounds off a wider weight goes through a second product.
  __device__ void multiply(float (&sums)[4], const uint32_t (*in)[4]) const {
#pragma unroll
    for (int step = 0; step < kSteps; ++step) {
      uint32_t most[4];
      uint32_t rest[4];
#pragma unroll
      for (int i = 0; i < 4; ++i) {
        const float2 exact = values(4 * step + i);
        most[i] = rounded(4 * step + i);
        const float2 kept = unpack_bf16(most[i]);
        rest[i] = pack_bf16(float2{exact.x - kept.x, exact.y - kept.y});
      }
      multiply_bf16(sums, most, in[step / 2][step % 2 * 2], in[step / 2][step % 2 * 2 + 1]);
      if constexpr (kScaling != Scaling::bf16)
        multiply_bf16(sums, rest, in[step / 2][step % 2 * 2], in[step / 2][step % 2 * 2 + 1]);
    }
  }

 private:
  __device__ uint32_t word(int index) const { return runs_[index / 4].at[index % 4]; }

  Words<4> runs_[2];
};

template <Scaling kScaling, int kBits, Codebook kCodebook>
using Tile =
    std::conditional_t<kCodebook != Codebook::none, CodebookTile<kScaling, kBits, kCodebook>,
                       std::conditional_t<(kBits > 8), FloatTile<kScaling, kBits>, CodedTile<kScaling, kBits>>>;

// Picks, for a layout, the kernel that Family<its tile>::kernel() gives.
template <template <class> class Family, size_t kIndex = 0>
auto kernel_for(Layout layout) {
  constexpr Layout kLayout = kLayouts[kIndex];
  if constexpr (kIndex + 1 < kLayouts.size()) {
    if (layout != kLayout) return kernel_for<Family, kIndex + 1>(layout);
  }
  return Family<Tile<kLayout.scaling, kLayout.bits, kLayout.codebook>>::kernel();
}

}  // namespace gemlet::cuda
