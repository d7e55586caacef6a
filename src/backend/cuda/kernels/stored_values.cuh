// One value of a matrix as a checkpoint stores it. base/dequantize.cpp describes the blocks.
#pragma once

#include "backend/cuda/kernels/codebooks.cuh"
#include "backend/cuda/kernels/records.cuh"
#include "backend/cuda/kernels/stored.h"

namespace gemlet::cuda {

__device__ inline float half_at(const uint8_t* bytes) { return __half2float(*reinterpret_cast<const __half*>(bytes)); }

__device__ inline float float_at(Encoding encoding, const uint8_t* array, int64_t index) {
  if (encoding == Encoding::f32) return reinterpret_cast<const float*>(array)[index];
  if (encoding == Encoding::f16) return half_at(array + 2 * index);
  return __bfloat162float(reinterpret_cast<const __nv_bfloat16*>(array)[index]);
}

__device__ inline int field(uint8_t byte, int index, int width) {
  return (byte >> (index * width)) & ((1 << width) - 1);
}
__device__ inline int nibble(const uint8_t* codes, int i) { return field(codes[i % 16], i / 16, 4); }
__device__ inline int five_bits(const uint8_t* top, int i) {
  return nibble(top + 4, i) | field(top[i / 8], i % 8, 1) << 4;
}
__device__ inline int two_bits(const uint8_t* codes, int i) {
  return field(codes[i / 128 * 32 + i % 32], i / 32 % 4, 2);
}

__device__ inline Parts q3_k_parts(const uint8_t* block, int i) {
  const int run = i / 16;
  const int multiplier = field(block[96 + run % 8], run / 8, 4) | field(block[104 + run % 4], run / 4, 2) << 4;
  return {(two_bits(block + 32, i) | field(block[i % 32], i / 32, 1) << 2) - 4, half_at(block + 108), multiplier - 32};
}

__device__ inline Parts q4_k_or_q5_k_parts(const uint8_t* block, int i, bool has_fifth_bit) {
  const int run = i / 32;
  const auto six_bits = [&](int which) {
    const uint8_t byte = block[4 + 4 * which + run % 4];
    return run < 4 ? byte & 63 : field(block[8 + run], which, 4) | field(byte, 3, 2) << 4;
  };
  const int low = field(block[(has_fifth_bit ? 48 : 16) + run / 2 * 32 + i % 32], run % 2, 4);
  const int top = has_fifth_bit ? field(block[16 + i % 32], run, 1) : 0;
  return {low | top << 4, half_at(block), six_bits(0), -half_at(block + 2), six_bits(1)};
}

__device__ inline Parts q6_k_parts(const uint8_t* block, int i) {
  const int level = field(block[i / 128 * 64 + i % 64], i / 64 % 2, 4) | two_bits(block + 128, i) << 4;
  return {level - 32, half_at(block + 208), static_cast<int8_t>(block[192 + i / 16])};
}

// Value `i` of the entry, negated if bit `i` of `signs` is set.
template <Codebook kCodebook>
__device__ Parts entry_parts(int entry, int signs, int i, float unit, int multiplier = 1) {
  const float2 pair = unpack_bf16(codebook_pair<kCodebook>(entry, i / 2));
  return {signs >> i & 1 ? -1 : 1, unit, multiplier, 0, 1, entry, i % 2 == 0 ? pair.x : pair.y};
}

// Of `2 * size` values whose first half is in the low nibbles of `size` bytes.
template <Codebook kCodebook>
__device__ Parts nibble_parts(const uint8_t* codes, int size, int i, float unit, int multiplier = 1) {
  const uint8_t* pair = codes + i % size / 2 * 2;
  const int entry = field(pair[0], i / size, 4) | field(pair[1], i / size, 4) << 4;
  return entry_parts<kCodebook>(entry, 0, i % 2, unit, multiplier);
}

// Blocks are aligned to two bytes alone.
__device__ inline int short_at(const uint8_t* bytes) { return *reinterpret_cast<const uint16_t*>(bytes); }
__device__ inline uint32_t word_at(const uint8_t* bytes) {
  return short_at(bytes) | uint32_t(short_at(bytes + 2)) << 16;
}
__device__ inline int with_parity(uint32_t signs) { return (signs & 127) | __popc(signs & 127) % 2 << 7; }

template <Codebook kCodebook>
__device__ Parts grid_parts(const uint8_t* block, int entry, int signs, int i, int scale) {
  return entry_parts<kCodebook>(entry, signs, i, half_at(block), 1 + 2 * scale);
}

__device__ inline Parts iq2_xxs_parts(const uint8_t* block, int i) {
  const uint8_t* run = block + 2 + i / 32 * 8;
  const int signs = with_parity(word_at(run + 4) >> i / 8 % 4 * 7);
  return grid_parts<Codebook::iq2_xxs>(block, run[i / 8 % 4], signs, i % 8, run[7] >> 4);
}

__device__ inline Parts iq2_xs_parts(const uint8_t* block, int i) {
  const int both = short_at(block + 2 + i / 8 * 2);
  return grid_parts<Codebook::iq2_xs>(block, both & 511, with_parity(both >> 9), i % 8,
                                      field(block[66 + i / 32], i / 16 % 2, 4));
}

__device__ inline Parts iq2_s_parts(const uint8_t* block, int i) {
  const int entry = block[2 + i / 8] | field(block[66 + i / 32], i / 8 % 4, 2) << 8;
  return grid_parts<Codebook::iq2_s>(block, entry, block[34 + i / 8], i % 8, field(block[74 + i / 32], i / 16 % 2, 4));
}

__device__ inline Parts iq3_xxs_parts(const uint8_t* block, int i) {
  const uint32_t word = word_at(block + 66 + i / 32 * 4);
  const int signs = with_parity(word >> i / 8 % 4 * 7) >> (i & 4);
  return grid_parts<Codebook::iq3_xxs>(block, block[2 + i / 4], signs, i % 4, word >> 28);
}

__device__ inline Parts iq3_s_parts(const uint8_t* block, int i) {
  const int entry = block[2 + i / 4] | field(block[66 + i / 32], i / 4 % 8, 1) << 8;
  return grid_parts<Codebook::iq3_s>(block, entry, block[74 + i / 8] >> (i & 4), i % 4,
                                     field(block[106 + i / 64], i / 32 % 2, 4));
}

__device__ inline Parts nvfp4_parts(const uint8_t* block, int i, float global_scale) {
  const int scale = block[i / 16];
  return nibble_parts<Codebook::fp4>(block + 4 + i / 16 * 8, 8, i % 16, global_scale, scale == 0x7f ? 0 : scale & 0x7f);
}

__device__ inline Parts iq4_xs_parts(const uint8_t* block, int i) {
  const int run = i / 32;
  const int multiplier = field(block[4 + run / 2], run % 2, 4) | field(block[2 + run / 4], run % 4, 2) << 4;
  return nibble_parts<Codebook::iq4>(block + 8 + 16 * run, 16, i % 32, half_at(block), multiplier - 32);
}

__device__ inline Parts affine_parts(const Matrix& matrix, int64_t group, const uint8_t* block, int i) {
  const int bits = matrix.format.bits;
  const int first = i * bits;
  const int stream = block[first / 8] | block[(first + bits - 1) / 8] << 8;
  return {(stream >> first % 8) & ((1 << bits) - 1), float_at(matrix.format.scale_type, matrix.scales, group), 1,
          float_at(matrix.format.scale_type, matrix.biases, group)};
}

// Zero outside the matrix. A float is its own unit.
static __device__ __noinline__ Parts parts_at(const StoredRows& in, int row, int col) {
  const Matrix& matrix = in.matrix;
  if (row >= matrix.rows || col >= matrix.cols) return {};
  const int shift = __ffs(in.block_values) - 1;
  const int64_t index = int64_t{row} * (matrix.cols >> shift) + (col >> shift);
  const uint8_t* block = matrix.data + index * in.block_bytes;
  const int i = col & (in.block_values - 1);
  switch (matrix.format.encoding) {
    case Encoding::q4_0: return {nibble(block + 2, i) - 8, half_at(block)};
    case Encoding::q4_1: return {nibble(block + 4, i), half_at(block), 1, half_at(block + 2)};
    case Encoding::q5_0: return {five_bits(block + 2, i) - 16, half_at(block)};
    case Encoding::q5_1: return {five_bits(block + 4, i), half_at(block), 1, half_at(block + 2)};
    case Encoding::q8_0: return {static_cast<int8_t>(block[2 + i]), half_at(block)};
    case Encoding::q2_k:
      return {two_bits(block + 16, i), half_at(block + 80), block[i / 16] & 15, -half_at(block + 82),
              block[i / 16] >> 4};
    case Encoding::q3_k: return q3_k_parts(block, i);
    case Encoding::q4_k: return q4_k_or_q5_k_parts(block, i, false);
    case Encoding::q5_k: return q4_k_or_q5_k_parts(block, i, true);
    case Encoding::q6_k: return q6_k_parts(block, i);
    case Encoding::iq4_nl: return nibble_parts<Codebook::iq4>(block + 2, 16, i, half_at(block));
    case Encoding::iq4_xs: return iq4_xs_parts(block, i);
    case Encoding::iq2_xxs: return iq2_xxs_parts(block, i);
    case Encoding::iq2_xs: return iq2_xs_parts(block, i);
    case Encoding::iq2_s: return iq2_s_parts(block, i);
    case Encoding::iq3_xxs: return iq3_xxs_parts(block, i);
    case Encoding::iq3_s: return iq3_s_parts(block, i);
    // Both are negated, as two signed bits reach -2 but not 2.
    case Encoding::tq2_0: return {1 - two_bits(block, i), -half_at(block + 64)};
    case Encoding::mxfp4: return nibble_parts<Codebook::fp4>(block + 1, 16, i, ldexpf(1, block[0] - 127));
    case Encoding::nvfp4: return nvfp4_parts(block, i, matrix.global_scale);
    case Encoding::affine: return affine_parts(matrix, index, block, i);
    default: return {1, float_at(matrix.format.encoding, block, 0)};
  }
}

__device__ inline float value_at(const StoredRows& in, int row, int col) {
  const Parts parts = parts_at(in, row, col);
  const bool is_float = in.matrix.format.encoding == Encoding::nvfp4;
  const float multiplier = is_float ? e4m3_to_float(parts.multiplier) : parts.multiplier;
  return parts.unit * multiplier * (parts.level * parts.entry_value) + parts.offset_unit * parts.offset_multiplier;
}

}  // namespace gemlet::cuda
