// The most that gemlet takes. docs/media.md lists these.
#pragma once

#include <chrono>
#include <cstdint>

namespace gemlet::media {

constexpr int64_t kMostPixels = 250'000'000;
constexpr int64_t kMostFramePixels = 40'000'000;  // For all that ffmpeg decodes. 8K has 33 million.
constexpr int kLongestSide = 65'535;
constexpr int kMostJpegScans = 200;  // Encoders write about ten. Each costs a pass over the picture.

constexpr int kLongestSeconds = 2 * 60 * 60;
constexpr int kMostFrames = 240 * kLongestSeconds;
constexpr int kLowestRate = 1000;
constexpr int kHighestRate = 768'000;
constexpr int kMostChannels = 256;

constexpr std::chrono::minutes kFfmpegTime{10};  // For one run of it.

}  // namespace gemlet::media
