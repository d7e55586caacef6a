#include "media/resizer.h"

#include <algorithm>
#include <cmath>

namespace gemlet::media {
namespace {

// Keys' kernel, with a = -1/2.
double cubic(double x) {
  x = std::abs(x);
  if (x < 1) return (1.5 * x - 2.5) * x * x + 1;
  return x < 2 ? ((-0.5 * x + 2.5) * x - 4) * x + 2 : 0;
}

}  // namespace

Size Sizing::applied_to(Size original) const {
  if (exact.pixels() > 0) return exact;
  const double factor = std::sqrt(static_cast<double>(most_pixels()) / static_cast<double>(original.pixels()));
  const int columns = static_cast<int>(factor * original.width / kCell);
  const int rows = static_cast<int>(factor * original.height / kCell);
  if (rows == 0) return {kCell * std::min(original.width / original.height, tokens), kCell};
  if (columns == 0) return {kCell, kCell * std::min(original.height / original.width, tokens)};
  return {kCell * columns, kCell * rows};
}

Resizer::Filter::Filter(int inputs, int outputs, bool reversed) : taps(outputs) {
  const double scale = static_cast<double>(inputs) / outputs;
  const double stretch = std::max(scale, 1.0);
  std::vector<std::vector<double>> exact(outputs);
  double largest = 0;
  for (int out = 0; out < outputs; ++out) {
    const double centre = scale * (out + 0.5);
    const int first = taps[out].first = static_cast<int>(std::max(std::floor(centre - 2 * stretch + 0.5), 0.0));
    const int end = std::min(static_cast<int>(std::floor(centre + 2 * stretch + 0.5)), inputs);
    double total = 0;
    for (int in = first; in < end; ++in) total += exact[out].emplace_back(cubic((in - centre + 0.5) * (1 / stretch)));
    for (double& weight : exact[out]) largest = std::max(largest, weight /= total);
    most_taps = std::max(most_taps, end - first);
  }

  // As many bits as keep the largest weight within 16, and the sums within 32.
  while (fraction_bits < 22 && std::lround(std::ldexp(largest, fraction_bits + 1)) <= INT16_MAX) ++fraction_bits;
  for (int out = 0; out < outputs; ++out) {
    for (const double weight : exact[out]) {
      taps[out].weights.push_back(static_cast<int16_t>(std::lround(std::ldexp(weight, fraction_bits))));
    }
  }

  if (!reversed) return;
  std::reverse(taps.begin(), taps.end());
  for (Taps& mirrored : taps) {
    mirrored.first = inputs - mirrored.end();
    std::reverse(mirrored.weights.begin(), mirrored.weights.end());
  }
}

uint8_t Resizer::Filter::to_byte(int32_t sum) const {
  return static_cast<uint8_t>(std::clamp(sum >> fraction_bits, 0, 255));
}

// Each pass rounds to bytes, so their order shows. The first runs across the upright picture, which is down a
// transposed one.
Resizer::Resizer(Size stored, Orientation orientation, Size result)
    : orientation_(orientation),
      size_(result.turned(orientation)),
      across_(stored.width, size_.width, orientation.reverse_columns),
      down_(stored.height, size_.height, orientation.reverse_rows),
      opaque_(size_t{3} * stored.width),
      row_bytes_(size_t{3} * (orientation.transpose ? stored.width : size_.width)),
      recent_(row_bytes_ * down_.most_taps),
      blended_(row_bytes_),
      narrowed_(size_t{3} * size_.width),
      result_{result, std::vector<uint8_t>(3 * result.pixels())} {}

void Resizer::add_row(const uint8_t* rgb) {
  uint8_t* row = recent_row(rows_in_++);
  if (orientation_.transpose) {
    std::copy_n(rgb, row_bytes_, row);
  } else {
    resize_across(rgb, row);
  }
  for (; rows_out_ < size_.height && down_.taps[rows_out_].end() <= rows_in_; ++rows_out_) {
    resize_down(down_.taps[rows_out_]);
    if (orientation_.transpose) resize_across(blended_.data(), narrowed_.data());
    place_row(rows_out_, (orientation_.transpose ? narrowed_ : blended_).data());
  }
}

void Resizer::add_row_on(int ground, const uint8_t* rgba) {
  for (size_t at = 0; at < opaque_.size(); rgba += 4) {
    for (int c = 0; c < 3; ++c) opaque_[at++] = (rgba[c] * rgba[3] + ground * (255 - rgba[3]) + 127) / 255;
  }
  add_row(opaque_.data());
}

void Resizer::resize_across(const uint8_t* in, uint8_t* out) const {
  for (const Filter::Taps& taps : across_.taps) {
    int32_t sums[3] = {across_.half(), across_.half(), across_.half()};
    const uint8_t* pixel = in + 3 * taps.first;
    for (const int16_t weight : taps.weights) {
      for (int32_t& sum : sums) sum += weight * *pixel++;
    }
    for (const int32_t sum : sums) *out++ = across_.to_byte(sum);
  }
}

void Resizer::resize_down(const Filter::Taps& taps) {
  sums_.assign(row_bytes_, down_.half());
  int row = taps.first;
  for (const int16_t weight : taps.weights) {
    const uint8_t* value = recent_row(row++);
    for (int32_t& sum : sums_) sum += weight * *value++;
  }
  std::transform(sums_.begin(), sums_.end(), blended_.begin(), [this](int32_t sum) { return down_.to_byte(sum); });
}

void Resizer::place_row(int row, const uint8_t* rgb) {
  const int64_t y = orientation_.reverse_rows ? size_.height - 1 - row : row;
  for (int column = 0; column < size_.width; ++column, rgb += 3) {
    const int64_t x = orientation_.reverse_columns ? size_.width - 1 - column : column;
    std::copy_n(rgb, 3, &result_.rgb[3 * (orientation_.transpose ? x * size_.height + y : y * size_.width + x)]);
  }
}

}  // namespace gemlet::media
