// Weights as floats with a lane for each output, for the panels that round them in a way of their own.
#pragma once

#include "backend/cpu/simd/panel.h"

namespace gemlet::cpu::GEMLET_ISA::many_rows {

// 32 columns from `col`, of a format with 16 bits or with signed bytes.
template <class Format>
GEMLET_INLINE void decode_columns(AcrossRows& lanes, [[maybe_unused]] const AffineLayout& layout, int col,
                                  Floats* out) {
  if constexpr (requires { Format::kValueBytes; }) {
    static_assert(Format::kValueBytes == 2);
    GEMLET_UNROLL for (int first = 0; first < 32; first += 8) {
      const Chunks chunks = lanes.chunks([&](int) GEMLET_INLINE_LAMBDA { return 2 * (col + first); });
      GEMLET_UNROLL for (int i = 0; i < 8; ++i) out[first + i] = Format::value(chunks.word[i / 2], i % 2);
    }
  } else {
    using Traits = typename Format::Traits;
    static_assert(Traits::kSigned && Traits::kRun == 32 && !Traits::kEvensFirst);
    lanes.current_block = col / 32;
    const Block block = decode_block<Format>(lanes, layout);
    const Floats offset = Traits::kOffsets ? block.offset[0] : Floats{};
    GEMLET_UNROLL for (int i = 0; i < 32; ++i) {
      out[i] = fma(to_floats(as<Ints>(block.codes[i / 4] << (24 - 8 * (i % 4))) >> 24), block.scale[0], offset);
    }
  }
}

}  // namespace gemlet::cpu::GEMLET_ISA::many_rows
