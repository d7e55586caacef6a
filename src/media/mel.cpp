#include "media/mel.h"

#include <algorithm>
#include <array>
#include <cmath>
#include <complex>
#include <numbers>
#include <numeric>
#include <unsupported/Eigen/FFT>

#include "media/sound.h"

namespace gemlet::media {
namespace {

constexpr int kFrame = 320;
constexpr int kHop = 160;
constexpr int kFftSize = 512;
constexpr int kFftBins = kFftSize / 2 + 1;
constexpr float kFloor = 1e-3F;

struct Triangle {
  int first = 0;  // The FFT bin of the first weight.
  std::vector<float> weights;
};

// Their corners are evenly spaced in log(1 + hertz / 700), from 0 to the Nyquist frequency.
std::vector<Triangle> mel_filters() {
  const auto corner = [](int index) {
    const double hertz = 700 * std::expm1(std::log1p(kSampleRate / 2.0 / 700) * index / (kMelBins + 1));
    return hertz * kFftSize / kSampleRate;
  };
  std::vector<Triangle> filters(kMelBins);
  for (int mel = 0; mel < kMelBins; ++mel) {
    const double low = corner(mel);
    const double peak = corner(mel + 1);
    const double high = corner(mel + 2);
    filters[mel].first = static_cast<int>(std::ceil(low));
    for (int bin = filters[mel].first; bin < std::min<double>(high, kFftBins); ++bin) {
      filters[mel].weights.push_back(
          static_cast<float>(std::min((bin - low) / (peak - low), (high - bin) / (high - peak))));
    }
  }
  return filters;
}

}  // namespace

int mel_frames(size_t samples) { return samples == 0 ? 0 : static_cast<int>((samples - 1) / kHop); }

std::vector<float> log_mel(std::span<const float> samples) {
  const std::vector<Triangle> filters = mel_filters();
  std::array<float, kFrame> hann{};
  for (int i = 0; i < kFrame; ++i) hann[i] = static_cast<float>(std::pow(std::sin(std::numbers::pi * i / kFrame), 2));
  Eigen::FFT<float> fft;
  fft.SetFlag(Eigen::FFT<float>::HalfSpectrum);

  std::vector<float> features;
  std::vector<float> windowed(kFftSize);
  std::vector<std::complex<float>> spectrum(kFftBins);
  std::array<float, kFftBins> magnitudes{};
  for (int frame = 0; frame < mel_frames(samples.size()); ++frame) {
    const int start = frame * kHop - kFrame / 2;  // The first frame is centred on the first sample.
    for (int i = 0; i < kFrame; ++i) windowed[i] = start + i < 0 ? 0 : hann[i] * samples[start + i];
    fft.fwd(spectrum, windowed);
    for (int bin = 0; bin < kFftBins; ++bin) magnitudes[bin] = std::abs(spectrum[bin]);
    for (const Triangle& filter : filters) {
      features.push_back(std::log(
          std::inner_product(filter.weights.begin(), filter.weights.end(), &magnitudes[filter.first], kFloor)));
    }
  }
  return features;
}

}  // namespace gemlet::media
