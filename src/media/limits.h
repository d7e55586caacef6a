// The most that gemlet takes. docs/media.md lists these.
#pragma once

#include <chrono>

#include "base/numbers.h"

namespace gemlet::media {

constexpr int64_t kMostPixels = 250'000'000;
constexpr int64_t kMostFramePixels = 40'000'000;  // For all that ffmpeg decodes. 8K has 33 million.
constexpr int kLongestSide = 65'535;
constexpr int kMostPages = 1000;

constexpr int kSampleRate = 16'000;
constexpr int kLongestSeconds = 2 * 60 * 60;
constexpr int kLongestSecondsInClips = 24 * 60 * 60;  // For a sound that is never held whole.
constexpr int kMostFrames = 240 * kLongestSeconds;
constexpr int kLowestRate = 1000;
constexpr int kHighestRate = 768'000;
constexpr int kMostChannels = 256;

constexpr uint64_t kDecoderBytes = 24 * kMiB;  // gemlet-decode's own, with what a small picture or any sound takes.

constexpr std::chrono::minutes kFileTime{10};
constexpr uint64_t kMostRecordBytes = 16 * kMiB;  // Twice the largest picture, once it is resized.

}  // namespace gemlet::media
