// Small arithmetic that every layer needs: rounding, unaligned loads and 16-bit floats.
#pragma once

#include <bit>
#include <cstdint>
#include <cstring>

namespace gemlet {

constexpr uint64_t kKiB = 1024;
constexpr uint64_t kMiB = 1024 * kKiB;
constexpr uint64_t kGiB = 1024 * kMiB;

template <class T, class U>
constexpr T divide_up(T value, U divisor) {
  return (value + static_cast<T>(divisor) - 1) / static_cast<T>(divisor);
}

template <class T, class U>
constexpr T round_up(T value, U multiple) {
  return divide_up(value, multiple) * static_cast<T>(multiple);
}

template <class T, class U>
constexpr T round_down(T value, U multiple) {
  return value / static_cast<T>(multiple) * static_cast<T>(multiple);
}

static_assert(std::endian::native == std::endian::little, "every checkpoint format is little-endian");

template <class T>
T load_unaligned(const void* source) {
  T value;
  std::memcpy(&value, source, sizeof value);
  return value;
}

inline float bf16_to_float(uint16_t bits) { return std::bit_cast<float>(uint32_t{bits} << 16); }

inline float f16_to_float(uint16_t bits) {
  const uint32_t sign = uint32_t{bits & 0x8000U} << 16;
  const uint32_t rest = uint32_t{bits & 0x7fffU} << 13;
  if ((bits & 0x7c00U) == 0x7c00U) return std::bit_cast<float>(sign | rest | 0x7f800000U);  // Infinity or NaN.
  // The multiplication moves the exponent from one bias to the other, and normalises subnormals on the way.
  return std::bit_cast<float>(sign | std::bit_cast<uint32_t>(std::bit_cast<float>(rest) * 0x1p112F));
}

}  // namespace gemlet
