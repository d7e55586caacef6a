// Keys and values at 8 or 4 bits, in the groups of kv_layout.h. They are mixed and fitted as on the CPU.
#pragma once

#include "backend/cuda/kernels/primitives.cuh"
#include "backend/kv_layout.h"

namespace gemlet::cuda {

// The Walsh-Hadamard transform of a group, scaled to keep dot products. It is its own inverse. The whole warp calls
// this, and neighbouring lanes share a group. It treats all bits of an index alike, so any of them may pick the lane.
template <int kCount>
__device__ void mix_group(float (&values)[kCount]) {
#pragma unroll
  for (int distance = 1; distance < kCount; distance *= 2) {
#pragma unroll
    for (int i = 0; i < kCount; ++i) {
      if (i & distance) continue;
      const float sum = values[i] + values[i | distance];
      values[i | distance] = values[i] - values[i | distance];
      values[i] = sum;
    }
  }
#pragma unroll
  for (int distance = 1; distance < kKvGroup / kCount; distance *= 2) {
    const float sign = lane_index() & distance ? -1 : 1;
#pragma unroll
    for (float& value : values) value = fmaf(sign, value, __shfl_xor_sync(kAllLanes, value, distance));
  }
#pragma unroll
  for (float& value : values) value *= 0.125F;
}

// Eight neighbouring values of a head, as they are cached: a byte each, or at 4 bits the last four in the high halves
// of the first four's bytes. Made from nothing, they are zeros.
class EightCodes {
 public:
  EightCodes() = default;

  // The whole warp calls this, and eight lanes share a group. Sixteen levels are few enough to be worth fitting again.
  __device__ EightCodes(const float (&values)[8], int bits) {
    const float top_code = (1 << bits) - 1;
    float least = values[0];
    float most = values[0];
#pragma unroll
    for (const float value : values) {
      least = fminf(least, value);
      most = fmaxf(most, value);
    }
    least = -warp_max<kLanes>(-least);
    float2 levels{__fdividef(warp_max<kLanes>(most) - least, top_code), least};
#pragma unroll 1
    for (int fits = bits == 4 ? 3 : 1; fits > 0; --fits) levels = refitted(values, levels, top_code);
    levels_ = pack_bf16(levels);
#pragma unroll
    for (int i = 0; i < 8; ++i) {
      words_[i / 4] |= static_cast<uint32_t>(code_of(values[i], unpack_bf16(levels_), top_code)) << (i % 4 * 8);
    }
    if (bits == 4) words_[0] |= words_[1] << 4;
  }

  __device__ void load(const uint8_t* head, int col, int bits) {
    const uint32_t* words = reinterpret_cast<const uint32_t*>(head);
    words_[0] = words[codes_at(col, bits)];
    if (bits == 8) words_[1] = words[codes_at(col, bits) + 1];
    levels_ = words[levels_at(col, bits)];
  }

  __device__ void store(uint8_t* head, int col, int bits) const {
    uint32_t* words = reinterpret_cast<uint32_t*>(head);
    words[codes_at(col, bits)] = words_[0];
    if (bits == 8) words[codes_at(col, bits) + 1] = words_[1];
    if (col % kKvGroup == 0) words[levels_at(col, bits)] = levels_;
  }

  // The values in float16, in which a code under a high byte of 0x64 is 1024 more than itself.
  __device__ uint4 halves(int bits) const {
    const uint32_t low = bits == 4 ? words_[0] & 0x0f0f0f0f : words_[0];
    const uint32_t high = bits == 4 ? words_[0] >> 4 & 0x0f0f0f0f : words_[1];
    const __half2 levels = __float22half2_rn(unpack_bf16(levels_));
    const auto pair = [&](uint32_t bytes, uint32_t which) {
      const __half2 codes = same_bits<__half2>(__byte_perm(bytes, 0x64, which)) - __float2half2_rn(1024);
      return same_bits<uint32_t>(__hfma2(codes, __low2half2(levels), __high2half2(levels)));
    };
    return {pair(low, 0x4140), pair(low, 0x4342), pair(high, 0x4140), pair(high, 0x4342)};
  }

 private:
  static constexpr int kLanes = kKvGroup / 8;

  // In words from the start of the head.
  __device__ static int codes_at(unsigned col, unsigned bits) { return col / 8 * (bits / 4) + col / kKvGroup; }
  __device__ static int levels_at(unsigned col, unsigned bits) { return (col / kKvGroup + 1) * (2 * bits + 1) - 1; }

  // `levels` is a scale and an offset. With a scale of zero the quotient may be NaN, which gives code 0.
  __device__ static float code_of(float value, float2 levels, float top_code) {
    return fminf(fmaxf(rintf(__fdividef(value - levels.y, levels.x)), 0), top_code);
  }

  // The least-squares line through the values, by their codes. A value that is not finite spoils it, and is not lost.
  __device__ static float2 refitted(const float (&values)[8], float2 levels, float top_code) {
    float4 sums{};
#pragma unroll
    for (const float value : values) {
      const float code = code_of(value, levels, top_code);
      sums = sums + float4{code, code * code, value, code * value};
    }
    const auto [code_sum, code_squares, value_sum, products] = warp_sum<kLanes>(sums);
    const float mean_code = code_sum / kKvGroup;
    const float variation = fmaf(-mean_code, code_sum, code_squares);
    const float scale = variation > 0 ? __fdividef(fmaf(-mean_code, value_sum, products), variation) : 0;
    return {scale, fmaf(-scale, mean_code, value_sum / kKvGroup)};
  }

  uint32_t words_[2] = {};
  uint32_t levels_ = 0;
};

}  // namespace gemlet::cuda
