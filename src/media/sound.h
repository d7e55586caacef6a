#pragma once

#include <optional>
#include <span>

#include "media/decoder.h"

namespace gemlet::media {

constexpr int kSamplesPerToken = 640;
constexpr int kLongestClip = 30 * kSampleRate;  // What the model was trained to hear at once.

// Mono at kSampleRate, in -1..1. `check_length` learns of the samples that there will at least be, and may throw.
// `memory` comes to count the result alone.
std::vector<float> read_sound(Decoder& decoder, const Source& source,
                              const std::function<void(int64_t samples)>& check_length, MemoryMeter::Part& memory);

// All of `samples`, in order, as clips of at most kLongestClip that end where the sound is quietest.
std::vector<std::span<const float>> split_at_pauses(std::span<const float> samples);

// The same clips as those two give, each as soon as it has been decoded. `first` is the place of its first sample.
using ClipHandler = std::function<void(int64_t first, std::span<const float> samples)>;
void read_clips(Decoder& decoder, const Source& source, const ClipHandler& on_clip);

// From the file's header, or else from its list of packets. Unset if neither can be read.
std::optional<double> estimate_seconds(Decoder& decoder, const Source& source);

}  // namespace gemlet::media
