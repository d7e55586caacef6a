#pragma once

#include <bit>
#include <cmath>
#include <cstdint>

namespace gemlet {

// Ties go to the even one.
inline uint16_t nearest_bf16(float value) {
  const auto bits = std::bit_cast<uint32_t>(value);
  return static_cast<uint16_t>((bits + 0x7fffU + (bits >> 16 & 1)) >> 16);
}

// Likewise, for a value within float16's range.
inline uint16_t nearest_f16(float value) {
  const uint32_t sign = std::bit_cast<uint32_t>(value) >> 16 & 0x8000;
  const float size = std::abs(value);
  if (size < 0x1p-14F) return static_cast<uint16_t>(sign | std::lrint(size * 0x1p24F));
  const uint32_t bits = std::bit_cast<uint32_t>(size) - ((127 - 15) << 23);
  return static_cast<uint16_t>(sign | (bits + 0xfffU + (bits >> 13 & 1)) >> 13);
}

}  // namespace gemlet
