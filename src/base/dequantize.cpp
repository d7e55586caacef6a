#include "base/dequantize.h"

#include <cmath>

#include "base/grids.h"
#include "base/numbers.h"

namespace gemlet {
namespace {

float half_at(const uint8_t* bytes) { return f16_to_float(load_unaligned<uint16_t>(bytes)); }

float float_at(Encoding encoding, const uint8_t* array, size_t index) {
  if (encoding == Encoding::f32) return load_unaligned<float>(array + 4 * index);
  const auto bits = load_unaligned<uint16_t>(array + 2 * index);
  return encoding == Encoding::f16 ? f16_to_float(bits) : bf16_to_float(bits);
}

// `width` bits of a byte, counted in fields of that width from the low end.
int field(uint8_t byte, int index, int width) { return (byte >> (index * width)) & ((1 << width) - 1); }

// Sixteen bytes hold 32 codes: the first sixteen in their low nibbles, the rest in their high ones.
int nibble(const uint8_t* codes, int i) { return field(codes[i % 16], i / 16, 4); }

int five_bits(const uint8_t* top_bits, const uint8_t* codes, int i) {
  return nibble(codes, i) | field(top_bits[i / 8], i % 8, 1) << 4;
}

template <class Code>
void scale_run(float* out, int count, float scale, float offset, Code code) {
  for (int i = 0; i < count; ++i) out[i] = scale * static_cast<float>(code(i)) + offset;
}

// f16 scale, 16 bytes of codes.
void decode_q4_0(const uint8_t* block, float* out) {
  scale_run(out, 32, half_at(block), 0, [&](int i) { return nibble(block + 2, i) - 8; });
}

// f16 scale, f16 offset, 16 bytes of codes.
void decode_q4_1(const uint8_t* block, float* out) {
  scale_run(out, 32, half_at(block), half_at(block + 2), [&](int i) { return nibble(block + 4, i); });
}

// f16 scale, 32 top bits, 16 bytes of codes.
void decode_q5_0(const uint8_t* block, float* out) {
  scale_run(out, 32, half_at(block), 0, [&](int i) { return five_bits(block + 2, block + 6, i) - 16; });
}

// f16 scale, f16 offset, 32 top bits, 16 bytes of codes.
void decode_q5_1(const uint8_t* block, float* out) {
  scale_run(out, 32, half_at(block), half_at(block + 2), [&](int i) { return five_bits(block + 4, block + 8, i); });
}

// f16 scale, 32 signed bytes.
void decode_q8_0(const uint8_t* block, float* out) {
  scale_run(out, 32, half_at(block), 0, [&](int i) { return static_cast<int8_t>(block[2 + i]); });
}

// f16 scale, 16 bytes of indices.
void decode_iq4_nl(const uint8_t* block, float* out) {
  scale_run(out, 32, half_at(block), 0, [&](int i) { return kIq4Levels[nibble(block + 2, i)]; });
}

// An exponent with a bias of 127, 16 bytes of E2M1 floats.
void decode_mxfp4(const uint8_t* block, float* out) {
  scale_run(out, 32, std::ldexp(0.5F, block[0] - 127), 0, [&](int i) { return kFp4Levels[nibble(block + 1, i)]; });
}

// Four unsigned E4M3 scales, of which the NaN counts as 0, and 8 bytes of E2M1 floats for each.
void decode_nvfp4(const uint8_t* block, float* out) {
  for (int run = 0; run < 4; ++run) {
    // Shifted, it reads as an f16 that is 256 times too small.
    const float scale = block[run] == 0x7f ? 0 : 128 * f16_to_float((block[run] & 0x7f) << 7);
    scale_run(out + 16 * run, 16, scale, 0,
              [&](int i) { return kFp4Levels[field(block[4 + 8 * run + i % 8], i / 8, 4)]; });
  }
}

// The remaining types hold 256 values, in runs of 16 or 32 that each have a small integer scale.

// In Q2_K, Q3_K and TQ2_0, 32 bytes hold two bits each of 128 values, in four passes.
int two_bits(const uint8_t* codes, int run, int i) {
  return field(codes[run / 8 * 32 + run % 2 * 16 + i], run / 2 % 4, 2);
}

// 16 bytes of 4-bit scale and minimum, 64 bytes of codes, f16 scale, f16 minimum.
void decode_q2_k(const uint8_t* block, float* out) {
  for (int run = 0; run < 16; ++run) {
    const float scale = half_at(block + 80) * static_cast<float>(field(block[run], 0, 4));
    const float minimum = half_at(block + 82) * static_cast<float>(field(block[run], 1, 4));
    scale_run(out + 16 * run, 16, scale, -minimum, [&](int i) { return two_bits(block + 16, run, i); });
  }
}

// 32 bytes of top bits, 64 bytes of codes, 12 bytes of 6-bit scales, f16 scale.
void decode_q3_k(const uint8_t* block, float* out) {
  for (int run = 0; run < 16; ++run) {
    const int run_scale = field(block[96 + run % 8], run / 8, 4) | field(block[104 + run % 4], run / 4, 2) << 4;
    scale_run(out + 16 * run, 16, half_at(block + 108) * static_cast<float>(run_scale - 32), 0, [&](int i) {
      return (two_bits(block + 32, run, i) | field(block[run % 2 * 16 + i], run / 2, 1) << 2) - 4;
    });
  }
}

// f16 scale, f16 minimum, 12 bytes of 6-bit scales and minimums, 32 bytes of top bits (Q5_K), 128 bytes of codes.
template <bool kFiveBits>
void decode_q4_k_or_q5_k(const uint8_t* block, float* out) {
  const uint8_t* packed = block + 4;
  const uint8_t* codes = block + (kFiveBits ? 48 : 16);
  for (int run = 0; run < 8; ++run) {
    const auto six_bits = [&](int which) {  // 0 for the scale, 1 for the minimum.
      const uint8_t byte = packed[4 * which + run % 4];
      return static_cast<float>(run < 4 ? byte & 63 : field(packed[4 + run], which, 4) | field(byte, 3, 2) << 4);
    };
    scale_run(out + 32 * run, 32, half_at(block) * six_bits(0), -half_at(block + 2) * six_bits(1), [&](int i) {
      return field(codes[run / 2 * 32 + i], run % 2, 4) | (kFiveBits ? field(block[16 + i], run, 1) << 4 : 0);
    });
  }
}

// 128 bytes of low nibbles, 64 bytes of top bits, 16 signed scales, f16 scale.
void decode_q6_k(const uint8_t* block, float* out) {
  for (int run = 0; run < 16; ++run) {
    const uint8_t* low = block + run / 8 * 64 + run % 4 * 16;
    const uint8_t* top = block + 128 + run / 8 * 32 + run % 2 * 16;
    const float scale = half_at(block + 208) * static_cast<float>(static_cast<int8_t>(block[192 + run]));
    scale_run(out + 16 * run, 16, scale, 0,
              [&](int i) { return (field(low[i], run / 4 % 2, 4) | field(top[i], run / 2 % 4, 2) << 4) - 32; });
  }
}

// f16 scale, 2 bytes of the scales' top bits, 4 bytes of their nibbles, 128 bytes of indices.
void decode_iq4_xs(const uint8_t* block, float* out) {
  for (int run = 0; run < 8; ++run) {
    const int run_scale = field(block[4 + run / 2], run % 2, 4) | field(block[2 + run / 4], run % 4, 2) << 4;
    scale_run(out + 32 * run, 32, half_at(block) * static_cast<float>(run_scale - 32), 0,
              [&](int i) { return kIq4Levels[nibble(block + 8 + 16 * run, i)]; });
  }
}

// 64 bytes of codes, f16 scale.
void decode_tq2_0(const uint8_t* block, float* out) {
  for (int run = 0; run < 16; ++run) {
    scale_run(out + 16 * run, 16, half_at(block + 64), 0, [&](int i) { return two_bits(block, run, i) - 1; });
  }
}

// The values that one entry of a grid gives.
struct GridRun {
  uint32_t entry;
  uint32_t signs;  // From the low bit on, set for a negative value.
  uint32_t scale;  // The block's f16 scale is multiplied by 1 + 2 * scale.
};

// Every type with a grid starts with its f16 scale.
template <class RunAt>
void decode_grid(const Grid& grid, const uint8_t* block, float* out, RunAt run_at) {
  for (int i = 0; i < 256 / grid.width; ++i) {
    const GridRun run = run_at(i);
    const float scale = half_at(block) * static_cast<float>(1 + 2 * run.scale) / static_cast<float>(grid.divisor);
    scale_run(out + grid.width * i, grid.width, scale, 0,
              [&](int j) { return grid.magnitude(static_cast<int>(run.entry), j) * (run.signs >> j & 1 ? -1 : 1); });
  }
}

// Eight signs from the low seven bits: the number of negative values is even.
uint32_t with_parity(uint32_t bits) { return (bits & 127) | (std::popcount(bits & 127) & 1) << 7; }

// For each 32 values, 4 bytes of entries, and a word of four times seven signs and a 4-bit scale.
void decode_iq2_xxs(const uint8_t* block, float* out) {
  decode_grid(kIq2XxsGrid, block, out, [&](int i) {
    const auto word = load_unaligned<uint32_t>(block + 6 + i / 4 * 8);
    return GridRun{block[2 + i / 4 * 8 + i % 4], with_parity(word >> (i % 4 * 7)), word >> 28};
  });
}

// 32 times a 9-bit entry and seven signs, 8 bytes of 4-bit scales.
void decode_iq2_xs(const uint8_t* block, float* out) {
  decode_grid(kIq2XsGrid, block, out, [&](int i) {
    const uint32_t both = load_unaligned<uint16_t>(block + 2 + 2 * i);
    return GridRun{both & 511, with_parity(both >> 9), block[66 + i / 4] >> (i / 2 % 2 * 4) & 15U};
  });
}

// 32 bytes of entries, 32 bytes of signs, 8 bytes of the entries' top two bits, 8 bytes of 4-bit scales.
void decode_iq2_s(const uint8_t* block, float* out) {
  decode_grid(kIq2SGrid, block, out, [&](int i) {
    const uint32_t top = field(block[66 + i / 4], i % 4, 2);
    return GridRun{block[2 + i] | top << 8, block[34 + i], block[74 + i / 4] >> (i / 2 % 2 * 4) & 15U};
  });
}

// 64 bytes of entries, 8 words as in IQ2_XXS.
void decode_iq3_xxs(const uint8_t* block, float* out) {
  decode_grid(kIq3XxsGrid, block, out, [&](int i) {
    const auto word = load_unaligned<uint32_t>(block + 66 + i / 8 * 4);
    return GridRun{block[2 + i], with_parity(word >> (i / 2 % 4 * 7)) >> (i % 2 * 4), word >> 28};
  });
}

// 64 bytes of entries, 8 bytes of their top bits, 32 bytes of signs, 4 bytes of 4-bit scales.
void decode_iq3_s(const uint8_t* block, float* out) {
  decode_grid(kIq3SGrid, block, out, [&](int i) {
    const uint32_t top = field(block[66 + i / 8], i % 8, 1);
    const uint32_t signs = field(block[74 + i / 2], i % 2, 4);
    return GridRun{block[2 + i] | top << 8, signs, block[106 + i / 16] >> (i / 8 % 2 * 4) & 15U};
  });
}

void decode_affine_row(const Matrix& matrix, int row, const uint8_t* codes, float* out) {
  const WeightFormat& format = matrix.format;
  for (int col = 0; col < matrix.cols; col += format.group) {
    const size_t group = (static_cast<size_t>(row) * matrix.cols + col) / format.group;
    const float scale = float_at(format.scale_type, matrix.scales, group);
    const float bias = float_at(format.scale_type, matrix.biases, group);
    for (int eight = col; eight < col + format.group; eight += 8) {  // Eight codes fill whole bytes.
      uint64_t stream = 0;
      for (int i = 0; i < format.bits; ++i) stream |= uint64_t{*codes++} << (8 * i);
      scale_run(out + eight, 8, scale, bias,
                [&](int i) { return static_cast<int>(stream >> (i * format.bits)) & ((1 << format.bits) - 1); });
    }
  }
}

}  // namespace

void dequantize_row(const Matrix& matrix, int row, float* out) {
  const WeightFormat& format = matrix.format;
  const uint8_t* bytes = matrix.data + format.row_bytes(matrix.cols) * row;
  const auto each_block = [&](void (*decode)(const uint8_t*, float*)) {
    const int values = format.block_values();
    const uint64_t size = format.row_bytes(values);
    for (int col = 0; col < matrix.cols; col += values, bytes += size) decode(bytes, out + col);
  };
  switch (format.encoding) {
    case Encoding::f32:
    case Encoding::f16:
    case Encoding::bf16:
      for (int col = 0; col < matrix.cols; ++col) out[col] = float_at(format.encoding, bytes, col);
      return;
    case Encoding::q4_0: return each_block(decode_q4_0);
    case Encoding::q4_1: return each_block(decode_q4_1);
    case Encoding::q5_0: return each_block(decode_q5_0);
    case Encoding::q5_1: return each_block(decode_q5_1);
    case Encoding::q8_0: return each_block(decode_q8_0);
    case Encoding::q2_k: return each_block(decode_q2_k);
    case Encoding::q3_k: return each_block(decode_q3_k);
    case Encoding::q4_k: return each_block(decode_q4_k_or_q5_k<false>);
    case Encoding::q5_k: return each_block(decode_q4_k_or_q5_k<true>);
    case Encoding::q6_k: return each_block(decode_q6_k);
    case Encoding::iq4_nl: return each_block(decode_iq4_nl);
    case Encoding::iq4_xs: return each_block(decode_iq4_xs);
    case Encoding::iq2_xxs: return each_block(decode_iq2_xxs);
    case Encoding::iq2_xs: return each_block(decode_iq2_xs);
    case Encoding::iq2_s: return each_block(decode_iq2_s);
    case Encoding::iq3_xxs: return each_block(decode_iq3_xxs);
    case Encoding::iq3_s: return each_block(decode_iq3_s);
    case Encoding::tq2_0: return each_block(decode_tq2_0);
    case Encoding::mxfp4: return each_block(decode_mxfp4);
    case Encoding::nvfp4:
      each_block(decode_nvfp4);
      for (int col = 0; col < matrix.cols; ++col) out[col] *= matrix.global_scale;
      return;
    case Encoding::affine: return decode_affine_row(matrix, row, bytes, out);
  }
}

}  // namespace gemlet
