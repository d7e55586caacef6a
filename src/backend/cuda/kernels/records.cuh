// The scales in the tiles of layout.h.
#pragma once

#include "backend/cuda/kernels/primitives.cuh"

namespace gemlet::cuda {

// A quantised value in the terms that all formats share.
struct Parts {
  int level = 0;
  float unit = 0;
  int multiplier = 1;  // In NVFP4, the bits of an E4M3 float.
  float offset_unit = 0;
  int offset_multiplier = 1;

  // With a codebook, the level is 1 or -1, and multiplies this value of that entry.
  int entry = 0;
  float entry_value = 1;
};

// Of one that has no sign. Shifted, it reads as an f16 that is 256 times too small.
__device__ inline float e4m3_to_float(int bits) { return 256 * __half2float(__ushort_as_half(bits << 7)); }

// One row's scales in a tile: value = scale(group) * level + offset(group). `set` takes the groups in order, and is
// exact, as the layout was chosen to suit the format.
template <Scaling>
struct Record;

template <class Float>
struct PlainRecord {
  static constexpr int kGroups = 2;
  Float scales[kGroups];

  __device__ void set(int group, const Parts& parts) { scales[group] = parts.unit; }
  __device__ float scale(int group) const { return static_cast<float>(scales[group]); }
};

template <int kCount>
struct NestedRecord {
  static constexpr int kGroups = kCount;
  __half unit;
  int8_t multipliers[kGroups];

  __device__ void set(int group, const Parts& parts) {
    unit = parts.unit;
    multipliers[group] = parts.multiplier;
  }
  __device__ float scale(int group) const { return __half2float(unit) * multipliers[group]; }
};

template <>
struct Record<Scaling::odd16> {
  static constexpr int kGroups = 4;
  __half unit;
  uint16_t nibbles;

  __device__ void set(int group, const Parts& parts) {
    unit = parts.unit;
    nibbles |= parts.multiplier / 2 << 4 * group;
  }
  __device__ float scale(int group) const { return __half2float(unit) * ((nibbles >> 4 * group & 15) * 2 + 1); }
};

template <>
struct Record<Scaling::micro16> {
  static constexpr int kGroups = 4;
  float unit;
  uint8_t multipliers[kGroups];

  __device__ void set(int group, const Parts& parts) {
    unit = parts.unit;
    multipliers[group] = parts.multiplier;
  }
  __device__ float scale(int group) const { return unit * e4m3_to_float(multipliers[group]); }
};

template <>
struct Record<Scaling::minimum32> {
  static constexpr int kGroups = 2;
  __half unit;
  __half offset_unit;
  uint8_t multipliers[kGroups];
  uint8_t offset_multipliers[kGroups];

  __device__ void set(int group, const Parts& parts) {
    unit = parts.unit;
    offset_unit = parts.offset_unit;
    multipliers[group] = parts.multiplier;
    offset_multipliers[group] = parts.offset_multiplier;
  }
  __device__ float scale(int group) const { return __half2float(unit) * multipliers[group]; }
  __device__ float offset(int group) const { return __half2float(offset_unit) * offset_multipliers[group]; }
};

template <>
struct Record<Scaling::minimum16> {
  static constexpr int kGroups = 4;
  __half unit;
  __half offset_unit;
  uint8_t multipliers[kGroups];  // The offset's is the high nibble.

  __device__ void set(int group, const Parts& parts) {
    unit = parts.unit;
    offset_unit = parts.offset_unit;
    multipliers[group] = parts.multiplier | parts.offset_multiplier << 4;
  }
  __device__ float scale(int group) const { return __half2float(unit) * (multipliers[group] & 15); }
  __device__ float offset(int group) const { return __half2float(offset_unit) * (multipliers[group] >> 4); }
};

template <class Float, int kCount>
struct AffineRecord {
  static constexpr int kGroups = kCount;
  Float scales[kGroups];
  Float offsets[kGroups];

  __device__ void set(int group, const Parts& parts) {
    scales[group] = parts.unit;
    offsets[group] = parts.offset_unit;
  }
  __device__ float scale(int group) const { return static_cast<float>(scales[group]); }
  __device__ float offset(int group) const { return static_cast<float>(offsets[group]); }
};

template <>
struct Record<Scaling::half32> : PlainRecord<__half> {};
template <>
struct Record<Scaling::brain32> : PlainRecord<__nv_bfloat16> {};
template <>
struct Record<Scaling::nested32> : NestedRecord<2> {};
template <>
struct Record<Scaling::nested16> : NestedRecord<4> {};
template <>
struct Record<Scaling::brain64> : AffineRecord<__nv_bfloat16, 1> {};
template <>
struct Record<Scaling::float32> : AffineRecord<float, 2> {};

}  // namespace gemlet::cuda
