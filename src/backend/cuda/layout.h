// How weights lie on the card.
//
// A matrix is cut into strips of 16 rows, and a strip into tiles that follow one another in memory. A tile holds its
// codes in the order in which the 32 lanes of a warp feed them to a tensor core, and then a record of scales for each
// row. Every stored format maps to one of these layouts with its values unchanged.
#pragma once

#include <array>
#include <cstdint>

#include "base/numbers.h"

namespace gemlet::cuda {

constexpr int kStripRows = 16;
constexpr int kStepCols = 16;  // What one tensor core instruction takes of a strip.

// How a tile's codes become values. The number is how many columns share a scale.
enum class Scaling : int32_t {
  half32,    // scale * signed code
  nested32,  // scale * multiplier * signed code
  nested16,
  odd16,      // The same with a multiplier of 1 + 2 * nibble.
  brain32,    // As half32, in bfloat16.
  micro16,    // float32 scale * E4M3 multiplier * signed code
  minimum32,  // scale * multiplier * code - minimum * multiplier
  minimum16,
  brain64,  // scale * code + offset, in bfloat16
  float32,  // The same in float32.
  bf16,     // From here on, the codes are floats.
  f16,
  f32,
};

// A table of the values that neighbouring weights may have. A tile then holds the numbers of its entries.
enum class Codebook : int32_t {
  none,
  iq4,  // An entry is two of the format's nibbles.
  fp4,
  iq3_xxs,  // From here on, the grids of base/grids.h, whose entries have no signs.
  iq3_s,
  iq2_xxs,
  iq2_xs,
  iq2_s,
};

struct Layout {
  Scaling scaling;
  // Of a code, or of an entry's number. Integers have a plane of their low four bits and a plane of the rest. Entries
  // have a plane of their low bytes, perhaps one of the rest, and perhaps one of the weights' signs.
  int bits;
  Codebook codebook = Codebook::none;

  constexpr bool operator==(const Layout&) const = default;

  constexpr bool is_float() const { return scaling >= Scaling::bf16; }
  constexpr int zero_code() const { return scaling < Scaling::minimum32 ? 1 << (bits - 1) : 0; }
  constexpr int tile_cols() const { return is_float() ? 512 / bits : 64; }
  constexpr int code_bytes() const {
    if (codebook == Codebook::none) return kStripRows * tile_cols() * bits / 8;
    return entry_bytes() + top_bytes() + sign_bytes();
  }
  constexpr int tile_bytes() const { return code_bytes() + kStripRows * record_bytes(); }

  // With a codebook: the weights in an entry, and the sizes of the three planes.
  constexpr int entry_width() const {
    return codebook >= Codebook::iq2_xxs ? 8 : codebook >= Codebook::iq3_xxs ? 4 : 2;
  }
  constexpr int entry_bytes() const { return kStripRows * tile_cols() / entry_width(); }
  constexpr int top_bytes() const { return bits > 8 ? kStripRows / 2 * 4 : 0; }
  constexpr int sign_bytes() const { return entry_width() > 2 ? kStripRows * tile_cols() / 8 : 0; }

  constexpr int record_bytes() const {
    switch (scaling) {
      case Scaling::half32:
      case Scaling::nested32:
      case Scaling::odd16:
      case Scaling::brain32:
      case Scaling::brain64: return 4;
      case Scaling::nested16: return 6;
      case Scaling::micro16:
      case Scaling::minimum32:
      case Scaling::minimum16: return 8;
      case Scaling::float32: return 16;
      default: return 0;
    }
  }
};

// Those that have kernels. Within one scaling, the narrower come first.
inline constexpr std::array<Layout, 27> kLayouts = {{
    {Scaling::half32, 2},
    {Scaling::half32, 4},
    {Scaling::half32, 5},
    {Scaling::half32, 8},
    {Scaling::nested16, 4},
    {Scaling::nested16, 6},
    {Scaling::minimum32, 4},
    {Scaling::minimum32, 5},
    {Scaling::minimum16, 2},
    {Scaling::brain64, 4},
    {Scaling::brain64, 6},
    {Scaling::brain64, 8},
    {Scaling::float32, 4},
    {Scaling::float32, 6},
    {Scaling::float32, 8},
    {Scaling::half32, 8, Codebook::iq4},
    {Scaling::nested32, 8, Codebook::iq4},
    {Scaling::brain32, 8, Codebook::fp4},
    {Scaling::micro16, 8, Codebook::fp4},
    {Scaling::nested32, 8, Codebook::iq3_xxs},
    {Scaling::nested32, 9, Codebook::iq3_s},
    {Scaling::nested32, 8, Codebook::iq2_xxs},
    {Scaling::odd16, 9, Codebook::iq2_xs},
    {Scaling::odd16, 10, Codebook::iq2_s},
    {Scaling::bf16, 16},
    {Scaling::f16, 16},
    {Scaling::f32, 32},
}};

// A matrix in tiles. Rows and columns past its edges are zeros.
struct TiledMatrix {
  uint8_t* tiles = nullptr;
  Layout layout{};
  int rows = 0;
  int cols = 0;

  constexpr int strips() const { return divide_up(rows, kStripRows); }
  constexpr int tiles_per_strip() const { return divide_up(cols, layout.tile_cols()); }
  constexpr int tile_count() const { return strips() * tiles_per_strip(); }
  constexpr uint64_t strip_bytes() const { return static_cast<uint64_t>(tiles_per_strip()) * layout.tile_bytes(); }
  constexpr uint64_t bytes() const { return strips() * strip_bytes(); }

  // The rows from `first`, a multiple of kStripRows.
  constexpr TiledMatrix slice(int first, int count) const {
    return {tiles + first / kStripRows * strip_bytes(), layout, count, cols};
  }

  bool operator==(const TiledMatrix&) const = default;
};

}  // namespace gemlet::cuda
