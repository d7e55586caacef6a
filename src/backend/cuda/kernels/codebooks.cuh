// The codebooks of layout.h, with their values in pairs of bfloat16 as a tensor core takes them.
#pragma once

#include <bit>

#include "backend/cuda/kernels/primitives.cuh"
#include "base/dequantize.h"
#include "base/grids.h"

namespace gemlet::cuda {

constexpr const Grid& grid_of(Codebook codebook) {
  switch (codebook) {
    case Codebook::iq3_xxs: return kIq3XxsGrid;
    case Codebook::iq3_s: return kIq3SGrid;
    case Codebook::iq2_xxs: return kIq2XxsGrid;
    case Codebook::iq2_xs: return kIq2XsGrid;
    default: return kIq2SGrid;
  }
}

// Value `i` of an entry. A bfloat16 holds each exactly.
constexpr float codebook_value(Codebook codebook, int entry, int i) {
  if (codebook == Codebook::iq4) return kIq4Levels[entry >> 4 * i & 15];
  if (codebook == Codebook::fp4) return kFp4Levels[entry >> 4 * i & 15] / 2.0F;
  return static_cast<float>(grid_of(codebook).magnitude(entry, i)) / grid_of(codebook).divisor;
}

template <Codebook kCodebook>
struct CodebookPairs {
  static constexpr int kPerEntry = Layout{.codebook = kCodebook}.entry_width() / 2;
  static constexpr int kEntries = kPerEntry == 1 ? 256 : grid_of(kCodebook).size;

  constexpr CodebookPairs() {
    for (int i = 0; i < 2 * kEntries * kPerEntry; ++i) {
      const float value = codebook_value(kCodebook, i / (2 * kPerEntry), i % (2 * kPerEntry));
      at[i / 2] |= std::bit_cast<uint32_t>(value) >> 16 << i % 2 * 16;
    }
  }

  alignas(128) uint32_t at[kEntries * kPerEntry]{};
};

// At 1 to 16 KiB, it stays in L1.
template <Codebook kCodebook>
static __device__ const CodebookPairs<kCodebook> kCodebookPairs{};

// Values 2 * pair and 2 * pair + 1 of an entry.
template <Codebook kCodebook>
__device__ uint32_t codebook_pair(uint32_t entry, uint32_t pair) {
  return __ldg(kCodebookPairs<kCodebook>.at + pair + entry * CodebookPairs<kCodebook>::kPerEntry);
}

}  // namespace gemlet::cuda
