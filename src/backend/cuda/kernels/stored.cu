#include "backend/cuda/kernels/stored.h"
#include "backend/cuda/kernels/tile.cuh"

namespace gemlet::cuda {
namespace {

constexpr int kThreads = 256;

__constant__ int8_t kIq4Levels[16] = {-127, -104, -83, -65, -49, -35, -22, -10, 1, 13, 25, 38, 53, 69, 89, 113};

// A quantised value in the terms that all formats share. base/dequantize.cpp describes their blocks.
struct Parts {
  int level = 0;
  float unit = 0;
  int multiplier = 1;
  float offset_unit = 0;
  int offset_multiplier = 1;

  __device__ float value() const { return unit * multiplier * level + offset_unit * offset_multiplier; }
};

__device__ float half_at(const uint8_t* bytes) { return __half2float(*reinterpret_cast<const __half*>(bytes)); }

__device__ float float_at(Encoding encoding, const uint8_t* array, int64_t index) {
  if (encoding == Encoding::f32) return reinterpret_cast<const float*>(array)[index];
  if (encoding == Encoding::f16) return half_at(array + 2 * index);
  return __bfloat162float(reinterpret_cast<const __nv_bfloat16*>(array)[index]);
}

__device__ int field(uint8_t byte, int index, int width) { return (byte >> (index * width)) & ((1 << width) - 1); }
__device__ int nibble(const uint8_t* codes, int i) { return field(codes[i % 16], i / 16, 4); }
__device__ int five_bits(const uint8_t* top, int i) { return nibble(top + 4, i) | field(top[i / 8], i % 8, 1) << 4; }
__device__ int two_bits(const uint8_t* codes, int i) { return field(codes[i / 128 * 32 + i % 32], i / 32 % 4, 2); }

__device__ Parts q3_k_parts(const uint8_t* block, int i) {
  const int run = i / 16;
  const int multiplier = field(block[96 + run % 8], run / 8, 4) | field(block[104 + run % 4], run / 4, 2) << 4;
  return {(two_bits(block + 32, i) | field(block[i % 32], i / 32, 1) << 2) - 4, half_at(block + 108), multiplier - 32};
}

__device__ Parts q4_k_or_q5_k_parts(const uint8_t* block, int i, bool has_fifth_bit) {
  const int run = i / 32;
  const auto six_bits = [&](int which) {
    const uint8_t byte = block[4 + 4 * which + run % 4];
    return run < 4 ? byte & 63 : field(block[8 + run], which, 4) | field(byte, 3, 2) << 4;
  };
  const int low = field(block[(has_fifth_bit ? 48 : 16) + run / 2 * 32 + i % 32], run % 2, 4);
  const int top = has_fifth_bit ? field(block[16 + i % 32], run, 1) : 0;
  return {low | top << 4, half_at(block), six_bits(0), -half_at(block + 2), six_bits(1)};
}

__device__ Parts q6_k_parts(const uint8_t* block, int i) {
  const int level = field(block[i / 128 * 64 + i % 64], i / 64 % 2, 4) | two_bits(block + 128, i) << 4;
  return {level - 32, half_at(block + 208), static_cast<int8_t>(block[192 + i / 16])};
}

__device__ Parts iq4_xs_parts(const uint8_t* block, int i) {
  const int run = i / 32;
  const int multiplier = field(block[4 + run / 2], run % 2, 4) | field(block[2 + run / 4], run % 4, 2) << 4;
  return {kIq4Levels[nibble(block + 8 + 16 * run, i % 32)], half_at(block), multiplier - 32};
}

__device__ Parts affine_parts(const Matrix& matrix, int64_t group, const uint8_t* block, int i) {
  const int bits = matrix.format.bits;
  const int first = i * bits;
  const int stream = block[first / 8] | block[(first + bits - 1) / 8] << 8;
  return {(stream >> first % 8) & ((1 << bits) - 1), float_at(matrix.format.scale_type, matrix.scales, group), 1,
          float_at(matrix.format.scale_type, matrix.biases, group)};
}

// Zero outside the matrix. A float is its own unit.
__device__ __noinline__ Parts parts_at(const StoredRows& in, int row, int col) {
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
    case Encoding::iq4_nl: return {kIq4Levels[nibble(block + 2, i)], half_at(block)};
    case Encoding::iq4_xs: return iq4_xs_parts(block, i);
    case Encoding::affine: return affine_parts(matrix, index, block, i);
    default: return {1, float_at(matrix.format.encoding, block, 0)};
  }
}

// Fills whichever fields a record has. Every conversion is exact, as the layout was chosen to suit the format.
template <Scaling kScaling, class PartsAt>
__device__ void write_record(uint8_t* address, PartsAt parts_in_row) {
  auto& record = *reinterpret_cast<Record<kScaling>*>(address);
  constexpr int kGroups = Record<kScaling>::kGroups;
  constexpr bool kHasMinimum = kScaling == Scaling::minimum32 || kScaling == Scaling::minimum16;
  for (int group = 0; group < kGroups; ++group) {
    const Parts parts = parts_in_row(group * 64 / kGroups);
    if constexpr (kScaling == Scaling::nested16 || kHasMinimum) {
      record.unit = parts.unit;
      record.multipliers[group] = parts.multiplier;
    } else {
      record.scales[group] = parts.unit;
    }
    if constexpr (kHasMinimum) {
      record.offset_unit = parts.offset_unit;
      record.offset_multipliers[group] = parts.offset_multiplier;
    } else if constexpr (kScaling >= Scaling::brain64) {
      record.offsets[group] = parts.offset_unit;
    }
  }
}

template <class PartsAt>
__device__ void write_records(Layout layout, uint8_t* tile, PartsAt parts_in_tile) {
  const int row = lane_index();
  if (row >= kStripRows) return;
  uint8_t* address = tile + layout.code_bytes() + record_index(row) * layout.record_bytes();
  const auto in_row = [&](int col) { return parts_in_tile(row, col); };
  switch (layout.scaling) {
    case Scaling::half32: return write_record<Scaling::half32>(address, in_row);
    case Scaling::nested16: return write_record<Scaling::nested16>(address, in_row);
    case Scaling::minimum32: return write_record<Scaling::minimum32>(address, in_row);
    case Scaling::minimum16: return write_record<Scaling::minimum16>(address, in_row);
    case Scaling::brain64: return write_record<Scaling::brain64>(address, in_row);
    default: return write_record<Scaling::float32>(address, in_row);
  }
}

// The bits of each code from `lowest` up, `width` of them.
template <class PartsAt>
__device__ void write_plane(Layout layout, uint8_t* plane, int lowest, int width, PartsAt parts_in_tile) {
  const int lane = lane_index();
  for (int index = 0; index < width; ++index) {
    uint32_t word = 0;
    for (int place = 0; place < 32; place += width) {
      const int pair = (index * 16 + place % 16) / width;
      const int code = parts_in_tile(row_of_pair(lane, pair), col_of_pair(lane, pair) + place / 16).level;
      word |= ((code + layout.zero_code()) >> lowest & ((1U << width) - 1)) << place;
    }
    reinterpret_cast<uint32_t*>(plane)[lane * width + index] = word;
  }
}

template <class PartsAt>
__device__ void write_floats(Layout layout, uint8_t* tile, PartsAt parts_in_tile) {
  const int lane = lane_index();
  for (int index = 0; index < 8; ++index) {
    const int pair = layout.scaling == Scaling::f32 ? index / 2 : index;
    const auto value = [&](int which) {
      return parts_in_tile(row_of_pair(lane, pair), col_of_pair(lane, pair) + which).unit;
    };
    reinterpret_cast<uint32_t*>(tile)[(index / 4 * kWarp + lane) * 4 + index % 4] =
        layout.scaling == Scaling::f32   ? __float_as_uint(value(index % 2))
        : layout.scaling == Scaling::f16 ? pack_f16(value(0), value(1))
                                         : pack_bf16(float2{value(0), value(1)});
  }
}

__global__ void __launch_bounds__(kThreads) repack(const __grid_constant__ RepackArgs args) {
  take_turn();
  const Layout layout = args.out.layout;
  const int index = thread_in_grid() / kWarp;
  const int strip = index / args.out.tiles_per_strip();
  if (strip >= args.out.strips()) return;
  const int first_col = index % args.out.tiles_per_strip() * layout.tile_cols();
  const auto parts_in_tile = [&](int row, int col) {
    return parts_at(args.in, strip * kStripRows + row, first_col + col);
  };

  uint8_t* tile = args.out.tiles + int64_t{index} * layout.tile_bytes();
  if (layout.is_float()) return write_floats(layout, tile, parts_in_tile);
  write_plane(layout, tile, 0, 4, parts_in_tile);
  write_plane(layout, tile + kWarp * sizeof(uint4), 4, layout.bits - 4, parts_in_tile);
  write_records(layout, tile, parts_in_tile);
}

__global__ void __launch_bounds__(kThreads) decode(const __grid_constant__ DecodeArgs args) {
  take_turn();
  const int row = blockIdx.x;
  const int col = blockIdx.y * kThreads + threadIdx.x;
  if (col < args.out.cols) row_of(args.out, row)[col] = parts_at(args.in, row, col).value() * args.scale;
}

}  // namespace

Kernel<RepackArgs> repack_kernel() { return {repack, kThreads}; }
Kernel<DecodeArgs> decode_kernel() { return {decode, kThreads}; }

}  // namespace gemlet::cuda
