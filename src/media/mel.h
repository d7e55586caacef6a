#pragma once

#include <span>
#include <vector>

namespace gemlet::media {

constexpr int kMelBins = 128;

int mel_frames(size_t samples);  // One for each 10 ms.

// The Conformer's input, [mel_frames, kMelBins]: the logarithm of a mel spectrum of magnitudes, from 16 kHz samples.
std::vector<float> log_mel(std::span<const float> samples);

}  // namespace gemlet::media
