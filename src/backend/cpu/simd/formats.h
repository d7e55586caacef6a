// A decoder for each quantised format, from stored bytes to byte-sized codes with a scale and an offset.
// base/dequantize.cpp states the layouts plainly.
#pragma once

#include "backend/cpu/simd/lanes.h"
#include "base/dequantize.h"

namespace gemlet::cpu::GEMLET_ISA {

constexpr int kHasOffsets = -1;

// All that the product kernels need to know about a format. Formats that agree on it share kernels.
template <int kMax, int kZeroCode, int kRunLength = 32, bool kEvensFirstInBlock = false>
struct Codes {
  static constexpr int kMaxCode = kMax;
  static constexpr int kRun = kRunLength;                  // Weights that share a scale.
  static constexpr bool kEvensFirst = kEvensFirstInBlock;  // A block's codes come in the order 0, 2, ... 30, 1, 3, ...
  static constexpr bool kSigned = ByteDot<kMax>::kSigned;

  // A weight is (code - kZero) * scale, or with offsets, code * scale + offset.
  static constexpr bool kOffsets = kZeroCode == kHasOffsets;
  static constexpr int kZero = kZeroCode - (kSigned ? 128 : 0);
};

// One block in each lane, four codes to a word. The second scale and offset are for formats with runs of 16.
struct Block {
  Words codes[8];
  Floats scale[2]{};
  Floats offset[2]{};
};

constexpr uint32_t kEveryByte = 0x01010101;

// From every byte, the `width` bits that start at bit `shift`.
template <class Shift>
GEMLET_INLINE Words byte_fields(Words bytes, Shift shift, int width) {
  return (bytes >> shift) & (kEveryByte * ((1U << width) - 1));
}

GEMLET_INLINE void split_nibbles(const Chunks& chunks, Block& block) {
  GEMLET_UNROLL for (int i = 0; i < 4; ++i) {
    block.codes[i] = byte_fields(chunks.word[i], 0, 4);
    block.codes[i + 4] = byte_fields(chunks.word[i], 4, 4);
  }
}

// Some bits of each of a block's codes: from each of the 32 bytes at offset(b), `width` bits from bit shift(b), which
// are the code's bits from `position`.
template <class Offset, class Shift>
struct CodeBits {
  Offset offset;
  Shift shift;
  int width;
  int position;

  template <class Lanes>
  GEMLET_INLINE Words extract(const Lanes& at, int half, int piece) const {
    const Words bytes = at.piece(piece, [&](int b) GEMLET_INLINE_LAMBDA { return offset(b) + 16 * half; });
    const Words left = at.for_piece(piece, [&](int b) GEMLET_INLINE_LAMBDA { return greater(position - shift(b), 0); });
    const Words right =
        at.for_piece(piece, [&](int b) GEMLET_INLINE_LAMBDA { return greater(shift(b) - position, 0); });
    return bytes << left >> right & (kEveryByte * ((1U << width) - 1) << position);
  }
};

template <class Offset, class Shift>
GEMLET_INLINE CodeBits<Offset, Shift> code_bits(Offset offset, Shift shift, int width, int position = 0) {
  return {offset, shift, width, position};
}

template <class Offset>
GEMLET_INLINE auto whole_bytes(Offset offset) {
  return code_bits(
      offset, [](int) { return 0; }, 8);
}

// The bits are put together before the transposition, where the shifts are mostly constants.
template <class Lanes, class... Bits>
GEMLET_INLINE void gather_codes(const Lanes& at, Block& block, Bits... bits) {
  GEMLET_UNROLL for (int half = 0; half < 2; ++half) {
    Words pieces[4];
    GEMLET_UNROLL for (int i = 0; i < 4; ++i) pieces[i] = (bits.extract(at, half, i) | ...);
    const Chunks codes = transpose(pieces);
    GEMLET_UNROLL for (int i = 0; i < 4; ++i) block.codes[4 * half + i] = codes.word[i];
  }
}

// Bit i of `top_bits` becomes bit kPosition of code i.
template <int kPosition>
GEMLET_INLINE void add_top_bits(Words top_bits, Block& block) {
  // Entry n of the table has that bit unless n is 0. Each byte picks out its own bit of a nibble, and looks that up.
  const Words table = per_lane([](int lane) { return (lane % 4 == 0 ? kEveryByte - 1 : kEveryByte) << kPosition; });
  const Words nibbles[2] = {byte_fields(top_bits, 0, 4), byte_fields(top_bits, 4, 4)};
  GEMLET_UNROLL for (int i = 0; i < 8; ++i) {
    const Words in_every_byte =
        look_up(nibbles[i % 2], per_lane([&](int lane) { return (lane % 4 * 4 + i / 2) * kEveryByte; }));
    block.codes[i] |= look_up(table, in_every_byte & 0x08040201U);
  }
}

// From 4-bit indices to their levels, with `zero` added.
GEMLET_INLINE void look_up_levels(const int8_t (&levels)[16], uint8_t zero, Block& block) {
  const Words table = join_quads([&](int) GEMLET_INLINE_LAMBDA { return as<Words4>(load<Bytes16>(levels) + zero); });
  GEMLET_UNROLL for (Words& codes : block.codes) codes = look_up(table, codes);
}

// Each format has its Codes, the size of eight blocks, and `decode`.

// Q4_0, Q4_1, Q5_0 and Q5_1: a scale, then perhaps an offset, perhaps fifth bits, and the nibbles.
template <int kBits, bool kWithOffset>
struct SmallBlocks {
  using Traits = Codes<(1 << kBits) - 1, kWithOffset ? kHasOffsets : 1 << (kBits - 1)>;
  static constexpr int kSize = (kWithOffset ? 4 : 2) + 4 * kBits;
  static constexpr int kBytesPer8Blocks = 8 * kSize;

  template <class Lanes>
  GEMLET_INLINE static void decode(const Lanes& at, Block& block) {
    split_nibbles(at.chunks([](int b) { return kSize * b + kSize - 16; }), block);
    if constexpr (kBits == 5) add_top_bits<4>(at.words([](int b) { return kSize * b + kSize - 20; }), block);
    block.scale[0] = at.halves([](int b) { return kSize * b; });
    if constexpr (kWithOffset) block.offset[0] = at.halves([](int b) { return kSize * b + 2; });
  }
};

struct Q8Zero {
  using Traits = Codes<255, 128>;
  static constexpr int kBytesPer8Blocks = 8 * 34;

  template <class Lanes>
  GEMLET_INLINE static void decode(const Lanes& at, Block& block) {
    gather_codes(at, block, whole_bytes([](int b) { return 34 * b + 2; }));
    GEMLET_UNROLL for (Words& codes : block.codes) codes ^= kEveryByte * 128;
    block.scale[0] = at.halves([](int b) { return 34 * b; });
  }
};

struct Iq4Nl {
  using Traits = Codes<255, 128>;
  static constexpr int kBytesPer8Blocks = 8 * 18;

  template <class Lanes>
  GEMLET_INLINE static void decode(const Lanes& at, Block& block) {
    SmallBlocks<4, false>::decode(at, block);
    look_up_levels(kIq4Levels, 128, block);
  }
};

struct Mxfp4 {
  using Traits = Codes<31, 16>;
  static constexpr int kBytesPer8Blocks = 8 * 17;

  template <class Lanes>
  GEMLET_INLINE static void decode(const Lanes& at, Block& block) {
    split_nibbles(at.chunks([](int b) { return 17 * b + 1; }), block);
    look_up_levels(kFp4Levels, 16, block);
    // The two smallest scales, which a block of zeros gets, become 0: as subnormal floats they would be slow.
    const auto exponent = as<Ints>(at.shorts([](int b) { return 17 * b; }) & 255);
    block.scale[0] = as<Floats>(greater(exponent - 1, Ints{}) << 23);
  }
};

// What ggml calls a block is two of ours.
struct Nvfp4 {
  using Traits = Codes<31, 16, 16>;
  static constexpr int kBytesPer8Blocks = 4 * 36;

  template <class Lanes>
  GEMLET_INLINE static void decode(const Lanes& at, Block& block) {
    const Chunks chunks = at.chunks([](int b) { return b / 2 * 36 + 4 + b % 2 * 16; });
    GEMLET_UNROLL for (int i = 0; i < 8; ++i) block.codes[i] =
        byte_fields(chunks.word[i / 4 * 2 + i % 2], i / 2 % 2 * 4, 4);
    look_up_levels(kFp4Levels, 16, block);
    const Words scales = at.shorts([](int b) { return b / 2 * 36 + b % 2 * 2; });
    GEMLET_UNROLL for (int run = 0; run < 2; ++run) {
      const Words byte = scales >> (8 * run) & 255;
      const Floats scale = from_f16(__builtin_convertvector((byte & 127) << 7, Shorts));
      block.scale[run] = only_where(as<Ints>(byte != 127), scale * (128 * at.start(0).global_scale));
    }
  }
};

// The formats that keep eight blocks together.
template <int kSize>
struct SuperBlocks {
  static constexpr int kBytesPer8Blocks = kSize;

  // The offset of a field of a block's super-block; `within` takes the block's number from 0 to 7.
  template <class Within>
  GEMLET_INLINE static auto field(Within within) {
    return [=](int b) GEMLET_INLINE_LAMBDA { return b / 8 * kSize + within(b % 8); };
  }
  GEMLET_INLINE static auto fixed(int offset) {
    return field([=](int) GEMLET_INLINE_LAMBDA { return offset; });
  }
};

struct Iq4Xs : SuperBlocks<136> {
  using Traits = Codes<255, 128>;

  template <class Lanes>
  GEMLET_INLINE static void decode(const Lanes& at, Block& block) {
    split_nibbles(at.chunks(field([](int b) { return 8 + 16 * b; })), block);
    look_up_levels(kIq4Levels, 128, block);
    const Words b = at.each([](int number) { return number % 8; });
    const Words scale = (at.words(fixed(4)) >> (4 * b) & 15) | (at.words(fixed(0)) >> (16 + 2 * b) & 3) << 4;
    block.scale[0] = at.halves(fixed(0)) * to_floats(scale - 32);
  }
};

struct Q2K : SuperBlocks<84> {
  using Traits = Codes<3, kHasOffsets, 16>;

  template <class Lanes>
  GEMLET_INLINE static void decode(const Lanes& at, Block& block) {
    gather_codes(at, block,
                 code_bits(
                     field([](int b) { return 16 + b / 4 * 32; }), [](int b) { return b % 4 * 2; }, 2));
    const Words scales = at.adjacent_shorts(field([](int b) { return 2 * b; }));
    GEMLET_UNROLL for (int run = 0; run < 2; ++run) {
      block.scale[run] = at.halves(fixed(80)) * to_floats(scales >> (8 * run) & 15);
      block.offset[run] = -at.halves(fixed(82)) * to_floats(scales >> (8 * run + 4) & 15);
    }
  }
};

struct Tq2Zero : SuperBlocks<66> {
  using Traits = Codes<3, 1>;

  template <class Lanes>
  GEMLET_INLINE static void decode(const Lanes& at, Block& block) {
    gather_codes(at, block,
                 code_bits(
                     field([](int b) { return b / 4 * 32; }), [](int b) { return b % 4 * 2; }, 2));
    block.scale[0] = at.halves(fixed(64));
  }
};

struct Q3K : SuperBlocks<110> {
  using Traits = Codes<7, 4, 16>;

  template <class Lanes>
  GEMLET_INLINE static void decode(const Lanes& at, Block& block) {
    const Words b = at.each([](int number) { return number % 8; });
    gather_codes(at, block,
                 code_bits(
                     field([](int n) { return 32 + n / 4 * 32; }), [](int n) { return n % 4 * 2; }, 2),
                 code_bits(
                     fixed(0), [](int n) { return n % 8; }, 1, 2));
    const Words low = byte_fields(at.words(field([](int n) { return 96 + n % 4 * 2; })), b & 4, 4);
    const Words scales = low | byte_fields(at.words(fixed(104)), (b & 1) * 16 + (b & 6), 2) << 4;
    GEMLET_UNROLL for (int run = 0; run < 2; ++run) {
      block.scale[run] = at.halves(fixed(108)) * to_floats((scales >> (8 * run) & 63) - 32);
    }
  }
};

template <int kBits>
struct Q4KOrQ5K : SuperBlocks<16 + 32 * kBits> {
  using Traits = Codes<(1 << kBits) - 1, kHasOffsets>;
  using Base = SuperBlocks<16 + 32 * kBits>;

  template <class Lanes>
  GEMLET_INLINE static void decode(const Lanes& at, Block& block) {
    const auto low = code_bits(
        Base::field([](int n) { return (kBits == 5 ? 48 : 16) + n / 2 * 32; }), [](int n) { return n % 2 * 4; }, 4);
    if constexpr (kBits == 5) {
      gather_codes(at, block, low,
                   code_bits(
                       Base::fixed(16), [](int n) { return n % 8; }, 1, 4));
    } else {
      gather_codes(at, block, low);
    }

    // The first four blocks have six bits in one byte. The others have a nibble, and the two bits left over from those.
    const Words b = at.each([](int number) { return number % 8; });
    const Words byte = (b & 3) * 8;
    const auto late = as<Words>(as<Ints>(b) > 3);
    const Words nibbles = at.words(Base::fixed(12)) >> byte;
    const auto six_bits = [&](int which) GEMLET_INLINE_LAMBDA {
      const Words packed = at.words(Base::fixed(4 + 4 * which)) >> (byte + (late & 2));
      return to_floats((packed & (63 ^ (late & 15))) | (nibbles >> (4 * which) & (late & 15)));
    };
    block.scale[0] = at.halves(Base::fixed(0)) * six_bits(0);
    block.offset[0] = -at.halves(Base::fixed(2)) * six_bits(1);
  }
};

struct Q6K : SuperBlocks<210> {
  using Traits = Codes<63, 32, 16>;

  template <class Lanes>
  GEMLET_INLINE static void decode(const Lanes& at, Block& block) {
    gather_codes(at, block,
                 code_bits(
                     field([](int b) { return b / 4 * 64 + b % 2 * 32; }), [](int b) { return b / 2 % 2 * 4; }, 4),
                 code_bits(
                     field([](int b) { return 128 + b / 4 * 32; }), [](int b) { return b % 4 * 2; }, 2, 4));
    const Words scales = at.adjacent_shorts(field([](int b) { return 192 + 2 * b; }));
    block.scale[0] = at.halves(fixed(208)) * to_floats(as<Ints>(scales << 24) >> 24);
    block.scale[1] = at.halves(fixed(208)) * to_floats(as<Ints>(scales << 16) >> 24);
  }
};

// MLX. Its scales and biases lie elsewhere, and `decode_block` adds them, faster if they are known to be bf16.
template <int kBits, bool kOnlyBf16Scales = false>
struct Affine {
  using Traits = Codes<(1 << kBits) - 1, kHasOffsets, 32, kBits == 4>;
  static constexpr int kBytesPer8Blocks = 32 * kBits;
  static constexpr bool kBf16Scales = kOnlyBf16Scales;

  template <class Lanes>
  GEMLET_INLINE static void decode(const Lanes& at, Block& block) {
    const auto start = [](int b) { return 4 * kBits * b; };
    if constexpr (kBits == 4) {
      split_nibbles(at.chunks(start), block);
    } else {
      gather_codes(at, block, whole_bytes(start));
      if constexpr (kBits != 8) spread_bit_stream(block);
    }
  }

 private:
  GEMLET_INLINE static void spread_bit_stream(Block& block) {
    const Block stream = block;
    GEMLET_UNROLL for (int i = 0; i < 8; ++i) {
      const int word = 4 * kBits * i / 32;
      const int bit = 4 * kBits * i % 32;
      Words four = stream.codes[word] >> bit;
      if (bit + 4 * kBits > 32) four |= stream.codes[word + 1] << (32 - bit);
      block.codes[i] = Words{};
      GEMLET_UNROLL for (int j = 0; j < 4; ++j) block.codes[i] |=
          four << (j * (8 - kBits)) & (Traits::kMaxCode << (8 * j));
    }
  }
};

// No blocks, and rows of any length.
template <Encoding kType>
struct Unquantized {
  static constexpr int kValueBytes = kType == Encoding::f32 ? 4 : 2;

  // From each lane, its only value or that of one half.
  GEMLET_INLINE static Floats value(Words words, [[maybe_unused]] int half) {
    if constexpr (kType == Encoding::f32) return as<Floats>(words);
    if constexpr (kType == Encoding::bf16) return as<Floats>(half == 0 ? words << 16 : words & 0xffff0000);
    return from_f16(__builtin_convertvector(words >> (16 * half), Shorts));
  }
};

template <class Format>
concept IsAffine = requires {
  Format::kBf16Scales;
};

// The lanes' blocks, with codes as ByteDot takes them.
template <class Format, class Lanes>
GEMLET_INLINE Block decode_block(const Lanes& at, [[maybe_unused]] const AffineLayout& layout) {
  Block block;
  Format::decode(at, block);
  if constexpr (IsAffine<Format>) {
    if constexpr (Format::kBf16Scales) {
      block.scale[0] = at.affine_bf16(layout, &RowStart::scales);
      block.offset[0] = at.affine_bf16(layout, &RowStart::biases);
    } else {
      block.scale[0] = at.affine(layout, &RowStart::scales);
      block.offset[0] = at.affine(layout, &RowStart::biases);
    }
  }
  if constexpr (Format::Traits::kSigned) {
    GEMLET_UNROLL for (Words& codes : block.codes) codes ^= kEveryByte * 128;
    block.offset[0] = fma(block.scale[0], splat(128.0F), block.offset[0]);
  }
  return block;
}

template <class Format>
GEMLET_INLINE RowStart advanced(RowStart at, ptrdiff_t blocks, [[maybe_unused]] const AffineLayout& layout) {
  at.codes += blocks * Format::kBytesPer8Blocks >> 3;
  if constexpr (IsAffine<Format>) {
    at.scales += layout.offset(blocks);
    at.biases += layout.offset(blocks);
  }
  return at;
}

template <class Format>
GEMLET_INLINE RowStart row_start(const Matrix& matrix, ptrdiff_t row, [[maybe_unused]] const AffineLayout& layout) {
  if constexpr (requires { Format::kValueBytes; }) {
    return {matrix.data + row * matrix.cols * Format::kValueBytes, nullptr, nullptr, 1};
  } else {
    return advanced<Format>({matrix.data, matrix.scales, matrix.biases, matrix.global_scale}, row * (matrix.cols / 32),
                            layout);
  }
}

// Adds a run's share to `total`. `input_sum` is as `quantize` makes it.
template <class Traits>
GEMLET_INLINE Floats add_run(Floats total, Floats dot, Floats scale, Floats offset, Floats input_scale,
                             Floats input_sum) {
  if constexpr (Traits::kOffsets) return fma(dot, scale * input_scale, fma(offset, input_sum, total));
  return fma(fma(dot, input_scale, input_sum), scale, total);
}

}  // namespace gemlet::cpu::GEMLET_ISA
