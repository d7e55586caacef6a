#include "lab/convert/affine.h"

#include <gtest/gtest.h>

#include <algorithm>
#include <array>
#include <cmath>
#include <limits>
#include <optional>
#include <random>

#include "base/dequantize.h"
#include "base/numbers.h"
#include "base/rounding.h"

namespace gemlet {
namespace {

using Values = std::array<float, 128>;

std::optional<Values> round_trip(const Values& values, int bits, int group = 128) {
  const WeightFormat format{Encoding::affine, bits, group};
  std::vector<uint8_t> codes(format.row_bytes(values.size()));
  std::array<uint16_t, 4> scales{};
  std::array<uint16_t, 4> biases{};
  if (!quantize_affine(values, format, codes.data(), scales.data(), biases.data())) return std::nullopt;
  Values decoded;
  dequantize_row({format, 1, static_cast<int>(values.size()), codes.data(),
                  reinterpret_cast<const uint8_t*>(scales.data()), reinterpret_cast<const uint8_t*>(biases.data())},
                 0, decoded.data());
  return decoded;
}

TEST(Affine, FromThreeBitsEveryValueComesBackWithinHalfAStepAndTheRoundingOfTheEnds) {
  std::mt19937 random(1);
  std::normal_distribution<float> normal;
  for (int trial = 0; trial < 500; ++trial) {
    const float size = std::exp(8 * normal(random));
    const float centre = trial % 2 == 0 ? 0 : 5 * normal(random);
    Values values;
    for (float& value : values) value = size * (centre + normal(random));
    const auto [least, most] = std::ranges::minmax(values);
    for (const int bits : {3, 4, 5, 6, 8}) {
      const float half_step = (most - least) / static_cast<float>((1 << bits) - 1) / 2;
      const float at_the_ends = std::max({most, -least, most - least}) / 256;
      const Values decoded = round_trip(values, bits, 32 << trial % 3).value();
      for (int i = 0; i < std::ssize(values); ++i) ASSERT_NEAR(decoded[i], values[i], half_step + at_the_ends) << trial;
    }
  }
}

TEST(Affine, ATrainedGridIsKeptHoweverMuchOfItIsUsed) {
  std::mt19937 random(2);
  std::normal_distribution<float> normal;
  const auto rounded = [](float value) { return bf16_to_float(nearest_bf16(value)); };
  for (int trial = 0; trial < 500; ++trial) {
    const float scale = rounded(normal(random) / 64);
    std::uniform_int_distribution<int> multiple(-1 - trial % 8, trial / 8 % 8);
    Values values;
    for (float& value : values) value = rounded(scale * static_cast<float>(multiple(random)));
    ASSERT_TRUE(lies_on_trained_grid(values)) << trial;
    const Values decoded = round_trip(values, 4 + trial % 3, kTrainedGroup).value();
    for (size_t i = 0; i < values.size(); ++i) ASSERT_NEAR(decoded[i], values[i], std::abs(values[i]) / 100) << trial;

    for (float& value : values) value = normal(random);
    ASSERT_FALSE(lies_on_trained_grid(values)) << trial;
  }
}

TEST(Affine, AGroupOfOneValueIsKept) {
  for (const float value : {0.0F, -1.5F, 0x1p-130F}) {
    Values values;
    values.fill(value);
    for (const int bits : {2, 4}) EXPECT_EQ(round_trip(values, bits), values);
  }
}

TEST(Affine, WhatIsNotFiniteIsRefused) {
  for (size_t i = 0; i < std::tuple_size_v<Values>; ++i) {
    Values values{};
    values[i] = i % 2 == 0 ? std::nanf("") : -std::numeric_limits<float>::infinity();
    EXPECT_FALSE(round_trip(values, 4));
  }
  EXPECT_FALSE(round_trip({3e38F, -3e38F}, 4));
}

}  // namespace
}  // namespace gemlet
