#include "lab/convert/affine.h"

#include <algorithm>
#include <array>
#include <cmath>
#include <limits>
#include <optional>

#include "base/numbers.h"
#include "base/rounding.h"

namespace gemlet {
namespace {

using Lanes = float __attribute__((vector_size(16)));
constexpr int kLanes = 4;
constexpr int kWidestGroup = 128;

using Group = std::span<const float>;

struct GroupBounds {
  float least;
  float most;
  bool finite;
};

GroupBounds bounds_of(Group group) {
  auto least = load_unaligned<Lanes>(group.data());
  Lanes most = least;
  Lanes zero{};
  for (size_t i = 0; i < group.size(); i += kLanes) {
    const auto values = load_unaligned<Lanes>(&group[i]);
    least = values < least ? values : least;
    most = values > most ? values : most;
    zero += values * 0;  // Unless one is infinite or NaN.
  }
  return {std::min({least[0], least[1], least[2], least[3]}), std::max({most[0], most[1], most[2], most[3]}),
          zero[0] + zero[1] + zero[2] + zero[3] == 0};
}

template <int kBits>
void write_codes(Group group, float scale, float bias, uint8_t* out) {
  constexpr float kTopCode = (1 << kBits) - 1;
  const float inverse = std::abs(scale) < std::numeric_limits<float>::min() ? 0 : 1 / scale;
  std::array<float, kWidestGroup> steps;
  for (size_t i = 0; i < group.size(); i += kLanes) {
    Lanes step = (load_unaligned<Lanes>(&group[i]) - bias) * inverse + 0.5F;
    step = step > 0 ? step : Lanes{};
    step = step < kTopCode ? step : Lanes{} + kTopCode;
    std::memcpy(&steps[i], &step, sizeof step);
  }
  for (size_t first = 0; first < group.size(); first += 8, out += kBits) {  // Eight codes fill whole bytes.
    uint64_t stream = 0;
    for (int i = 0; i < 8; ++i) stream |= static_cast<uint64_t>(static_cast<int64_t>(steps[first + i])) << (i * kBits);
    std::memcpy(out, &stream, kBits);
  }
}

// value = code * scale + bias
struct AffineGrid {
  float scale;
  float bias;
};

// The grid that best fits the values, if each keeps the code that it has on this one.
AffineGrid refit(Group group, AffineGrid grid, float top_code) {
  if (grid.scale == 0) return grid;
  double codes = 0;
  double squares = 0;
  double values = 0;
  double products = 0;
  for (const float value : group) {
    const double code = std::floor(std::clamp((value - grid.bias) / grid.scale, 0.0F, top_code) + 0.5F);
    codes += code;
    squares += code * code;
    values += value;
    products += code * value;
  }
  const auto count = static_cast<double>(group.size());
  const double spread = count * squares - codes * codes;
  if (spread == 0) return grid;
  const double scale = (count * products - codes * values) / spread;
  return {static_cast<float>(scale), static_cast<float>((values - scale * codes) / count)};
}

// The scale that fits best, if every value is near `step` times an integer from -8 to 7.
std::optional<float> fit_multiples(Group group, float step) {
  constexpr float kSlack = 0x1p-7F;  // A value and the one that gave the step were each rounded to 8 bits.
  double products = 0;
  double squares = 0;
  for (const float value : group) {
    const float multiple = std::round(value / step);
    if (!(std::abs(value / step - multiple) <= kSlack * std::abs(multiple)) || multiple > 7) return std::nullopt;
    products += static_cast<double>(multiple) * value;
    squares += multiple * multiple;
  }
  return static_cast<float>(products / squares);
}

// Training need not have left any value of a group at the end of its grid, so the largest may be at any step.
std::optional<float> trained_scale(Group group) {
  const auto [least, most, finite] = bounds_of(group);
  const float largest = -least > most ? least : most;
  if (finite && largest == 0) return 0.0F;
  for (int steps = 8; finite && steps > 0; --steps) {
    if (const auto scale = fit_multiples(group, -largest / static_cast<float>(steps))) return scale;
  }
  return std::nullopt;
}

// Code 0 is the group's value of largest magnitude, which a bf16 source thereby keeps exactly. Four codes are too few
// to spend two on the extremes, so at 2 bits the grid is then drawn in. Codes are chosen once the scale has been
// rounded: at 8 bits that rounding moves the last code by up to a whole step.
template <int kBits>
bool quantize(std::span<const float> values, size_t size, uint8_t* codes, uint16_t* scales, uint16_t* biases) {
  constexpr float kTopCode = (1 << kBits) - 1;
  for (size_t group = 0; group < values.size() / size; ++group) {
    const Group members = values.subspan(group * size, size);
    const auto [least, most, finite] = bounds_of(members);
    const bool rises = -least > most;
    const float start = bf16_to_float(nearest_bf16(rises ? least : most));
    AffineGrid grid{((rises ? most : least) - start) / kTopCode, start};
    if (!finite || !std::isfinite(grid.scale)) return false;
    if constexpr (kBits == 2) grid = refit(members, refit(members, grid, kTopCode), kTopCode);
    const std::optional<float> trained = kBits >= 4 && size == kTrainedGroup ? trained_scale(members) : std::nullopt;
    if (trained) grid = {*trained, -8 * *trained};

    scales[group] = nearest_bf16(grid.scale);
    biases[group] = nearest_bf16(grid.bias);
    write_codes<kBits>(members, bf16_to_float(scales[group]), bf16_to_float(biases[group]),
                       codes + group * (size / 8 * kBits));
  }
  return true;
}

}  // namespace

bool lies_on_trained_grid(std::span<const float> values) {
  for (; values.size() >= kTrainedGroup; values = values.subspan(kTrainedGroup)) {
    if (!trained_scale(values.first(kTrainedGroup))) return false;
  }
  return values.empty();
}

bool quantize_affine(std::span<const float> values, const WeightFormat& format, uint8_t* codes, uint16_t* scales,
                     uint16_t* biases) {
  constexpr std::array kByBits{quantize<2>, quantize<3>, quantize<4>, quantize<5>,
                               quantize<6>, quantize<7>, quantize<8>};
  return kByBits.at(format.bits - 2)(values, format.group, codes, scales, biases);
}

}  // namespace gemlet
