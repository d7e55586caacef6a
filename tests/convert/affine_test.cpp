#include "convert/affine.h"

#include <gtest/gtest.h>

#include <algorithm>
#include <array>
#include <cmath>
#include <limits>
#include <optional>
#include <random>

#include "base/dequantize.h"

namespace gemlet {
namespace {

using Group = std::array<float, kAffineGroup>;

std::optional<Group> round_trip(const Group& values, int bits) {
  std::vector<uint8_t> codes(kAffineGroup / 8 * bits);
  uint16_t scale = 0;
  uint16_t bias = 0;
  if (!quantize_affine(values, bits, codes.data(), &scale, &bias)) return std::nullopt;
  Group decoded;
  dequantize_row({{Encoding::affine, bits, kAffineGroup},
                  1,
                  kAffineGroup,
                  codes.data(),
                  reinterpret_cast<const uint8_t*>(&scale),
                  reinterpret_cast<const uint8_t*>(&bias)},
                 0, decoded.data());
  return decoded;
}

TEST(Affine, FromThreeBitsEveryValueComesBackWithinHalfAStepAndTheRoundingOfTheEnds) {
  std::mt19937 random(1);
  std::normal_distribution<float> normal;
  for (int trial = 0; trial < 500; ++trial) {
    const float size = std::exp(8 * normal(random));
    const float centre = trial % 2 == 0 ? 0 : 5 * normal(random);
    Group values;
    for (float& value : values) value = size * (centre + normal(random));
    const auto [least, most] = std::ranges::minmax(values);
    for (const int bits : {3, 4, 5, 6, 8}) {
      const float half_step = (most - least) / static_cast<float>((1 << bits) - 1) / 2;
      const float at_the_ends = std::max({most, -least, most - least}) / 256;
      const Group decoded = round_trip(values, bits).value();
      for (int i = 0; i < kAffineGroup; ++i) ASSERT_NEAR(decoded[i], values[i], half_step + at_the_ends) << trial;
    }
  }
}

TEST(Affine, AGroupOfOneValueIsKept) {
  for (const float value : {0.0F, -1.5F, 0x1p-130F}) {
    Group values;
    values.fill(value);
    for (const int bits : {2, 4}) EXPECT_EQ(round_trip(values, bits), values);
  }
}

TEST(Affine, WhatIsNotFiniteIsRefused) {
  for (int i = 0; i < kAffineGroup; ++i) {
    Group values{};
    values[i] = i % 2 == 0 ? std::nanf("") : -std::numeric_limits<float>::infinity();
    EXPECT_FALSE(round_trip(values, 4));
  }
  EXPECT_FALSE(round_trip({3e38F, -3e38F}, 4));
}

}  // namespace
}  // namespace gemlet
