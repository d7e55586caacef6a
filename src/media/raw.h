// Pixels and samples that the caller has decoded. They get the same treatment as those of a file.
#pragma once

#include "base/memory_meter.h"
#include "media/source.h"

namespace gemlet::media {

// Its result is counted in `memory`.
Picture read_raw_picture(const Source& source, const PixelLayout& layout, const Sizing& sizing,
                         MemoryMeter::Part& memory);

// How many samples each channel has. A layout that does not fit the bytes is a usage error.
int64_t count_raw_samples(const Source& source, const SampleLayout& layout);

// The mean of the channels, at their own rate.
std::vector<float> mix_raw_samples(const Source& source, const SampleLayout& layout);

}  // namespace gemlet::media
