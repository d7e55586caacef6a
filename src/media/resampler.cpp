#include "media/resampler.h"

#include <algorithm>
#include <array>
#include <cmath>
#include <numbers>
#include <numeric>

#include "base/numbers.h"

namespace gemlet::media {
namespace {

constexpr double kCutoff = 0.95;
constexpr int kWidth = 128;  // Of the filter, in samples at the lower rate.
constexpr double kKaiserBeta = 9;
constexpr int kMostPhases = 1024;  // Enough to be exact for every usual rate.
constexpr int kLanes = 16;

double bessel_i0(double x) {
  double sum = 1;
  double term = 1;
  for (int k = 1; term > 1e-9; ++k) sum += term *= x * x / (4 * k * k);
  return sum;
}

// `x` is in samples at the lower rate. The scale is arbitrary.
double kernel(double x) {
  const double from_edge = 1 - 4 * x * x / (kWidth * kWidth);
  if (from_edge <= 0) return 0;
  const double angle = std::numbers::pi * kCutoff * x;
  return (x == 0 ? 1 : std::sin(angle) / angle) * bessel_i0(kKaiserBeta * std::sqrt(from_edge));
}

// Separate sums let the compiler use vectors.
float dot(const float* a, const float* b, int size) {
  std::array<float, kLanes> sums{};
  for (const float* end = a + size; a < end; a += kLanes, b += kLanes) {
    for (int lane = 0; lane < kLanes; ++lane) sums[lane] += a[lane] * b[lane];
  }
  return std::accumulate(sums.begin(), sums.end(), 0.0F);
}

}  // namespace

Resampler::Resampler(int from, int to)
    : from_(from),
      to_(to),
      phases_(std::min(to / std::gcd(from, to), kMostPhases)),
      taps_(round_up(divide_up(kWidth * std::max(from, to), to), kLanes)),
      pending_(taps_ / 2 - 1) {
  const double step = static_cast<double>(to) / std::max(from, to);
  const auto lead = static_cast<double>(pending_.size());
  std::vector<double> exact(taps_);
  for (int phase = 0; phase < phases_; ++phase) {
    for (int tap = 0; tap < taps_; ++tap)
      exact[tap] = kernel((tap - lead - static_cast<double>(phase) / phases_) * step);
    const double total = std::accumulate(exact.begin(), exact.end(), 0.0);
    for (const double weight : exact) weights_.push_back(static_cast<float>(weight / total));
  }
}

void Resampler::add(std::span<const float> samples, std::vector<float>& out) {
  std::vector<float>& destination = from_ == to_ ? out : pending_;
  destination.insert(destination.end(), samples.begin(), samples.end());

  const auto first_needed = [this] { return written_ * from_ / to_ - dropped_; };
  for (; first_needed() + taps_ <= std::ssize(pending_); ++written_) {
    const int64_t phase = written_ * from_ % to_ * phases_ / to_;
    out.push_back(dot(&pending_[first_needed()], &weights_[phase * taps_], taps_));
  }
  const int64_t spent = first_needed();
  pending_.erase(pending_.begin(), pending_.begin() + spent);
  dropped_ += spent;
}

void Resampler::finish(std::vector<float>& out) {
  if (from_ != to_) add(std::vector<float>(taps_ / 2), out);
}

}  // namespace gemlet::media
