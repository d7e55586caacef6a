#include "convert/affine.h"

#include <algorithm>
#include <array>
#include <cmath>
#include <limits>

#include "base/numbers.h"

namespace gemlet {
namespace {

using Lanes = float __attribute__((vector_size(16)));
constexpr int kLanes = 4;

struct Bounds {
  float least;
  float most;
  bool finite;
};

Bounds bounds_of(const float* group) {
  auto least = load_unaligned<Lanes>(group);
  Lanes most = least;
  Lanes zero{};
  for (int i = 0; i < kAffineGroup; i += kLanes) {
    const auto values = load_unaligned<Lanes>(group + i);
    least = values < least ? values : least;
    most = values > most ? values : most;
    zero += values * 0;  // Unless one is infinite or NaN.
  }
  return {std::min({least[0], least[1], least[2], least[3]}), std::max({most[0], most[1], most[2], most[3]}),
          zero[0] + zero[1] + zero[2] + zero[3] == 0};
}

uint16_t nearest_bf16(float value) {
  const auto bits = std::bit_cast<uint32_t>(value);
  return static_cast<uint16_t>((bits + 0x7fffU + (bits >> 16 & 1)) >> 16);
}

template <int kBits>
void write_codes(const float* group, float scale, float bias, uint8_t* out) {
  constexpr float kTopCode = (1 << kBits) - 1;
  const float inverse = std::abs(scale) < std::numeric_limits<float>::min() ? 0 : 1 / scale;
  std::array<float, kAffineGroup> steps;
  for (int i = 0; i < kAffineGroup; i += kLanes) {
    Lanes step = (load_unaligned<Lanes>(group + i) - bias) * inverse + 0.5F;
    step = step > 0 ? step : Lanes{};
    step = step < kTopCode ? step : Lanes{} + kTopCode;
    std::memcpy(&steps[i], &step, sizeof step);
  }
  for (int first = 0; first < kAffineGroup; first += 8, out += kBits) {  // Eight codes fill whole bytes.
    uint64_t stream = 0;
    for (int i = 0; i < 8; ++i) stream |= static_cast<uint64_t>(static_cast<int64_t>(steps[first + i])) << (i * kBits);
    std::memcpy(out, &stream, kBits);
  }
}

// value = code * scale + bias
struct Grid {
  float scale;
  float bias;
};

// The grid that best fits the values, if each keeps the code that it has on this one.
Grid refit(const float* group, Grid grid, float top_code) {
  if (grid.scale == 0) return grid;
  double codes = 0;
  double squares = 0;
  double values = 0;
  double products = 0;
  for (int i = 0; i < kAffineGroup; ++i) {
    const double code = std::floor(std::clamp((group[i] - grid.bias) / grid.scale, 0.0F, top_code) + 0.5F);
    codes += code;
    squares += code * code;
    values += group[i];
    products += code * group[i];
  }
  const double spread = kAffineGroup * squares - codes * codes;
  if (spread == 0) return grid;
  const double scale = (kAffineGroup * products - codes * values) / spread;
  return {static_cast<float>(scale), static_cast<float>((values - scale * codes) / kAffineGroup)};
}

// Code 0 is the group's value of largest magnitude, which a bf16 source thereby keeps exactly. Four codes are too few
// to spend two on the extremes, so at 2 bits the grid is then drawn in. Codes are chosen once the scale has been
// rounded: at 8 bits that rounding moves the last code by up to a whole step.
template <int kBits>
bool quantize(std::span<const float> values, uint8_t* codes, uint16_t* scales, uint16_t* biases) {
  constexpr float kTopCode = (1 << kBits) - 1;
  for (size_t group = 0; group < values.size() / kAffineGroup; ++group) {
    const float* first = &values[group * kAffineGroup];
    const auto [least, most, finite] = bounds_of(first);
    const bool rises = -least > most;
    const float start = bf16_to_float(nearest_bf16(rises ? least : most));
    Grid grid{((rises ? most : least) - start) / kTopCode, start};
    if (!finite || !std::isfinite(grid.scale)) return false;
    if constexpr (kBits == 2) grid = refit(first, refit(first, grid, kTopCode), kTopCode);

    scales[group] = nearest_bf16(grid.scale);
    biases[group] = nearest_bf16(grid.bias);
    write_codes<kBits>(first, bf16_to_float(scales[group]), bf16_to_float(biases[group]),
                       codes + group * (kAffineGroup / 8 * kBits));
  }
  return true;
}

}  // namespace

bool quantize_affine(std::span<const float> values, int bits, uint8_t* codes, uint16_t* scales, uint16_t* biases) {
  constexpr std::array kByBits{quantize<2>, quantize<3>, quantize<4>, quantize<5>,
                               quantize<6>, quantize<7>, quantize<8>};
  return kByBits.at(bits - 2)(values, codes, scales, biases);
}

}  // namespace gemlet
