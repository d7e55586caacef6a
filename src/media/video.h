#pragma once

#include "media/resizer.h"
#include "media/source.h"

namespace gemlet::media {

struct Frame {
  Picture picture;
  int second = 0;  // From the first frame, rounded down.
};

// `count` evenly spaced frames, or all of them if there are fewer. Given `per_second`, they are chosen among the frames
// at that rate, with the first and the last of those. The sound is not read. The result is counted in `memory`.
std::vector<Frame> read_video(const Source& source, const Sizing& sizing, int count, double per_second,
                              MemoryMeter::Part& memory);

}  // namespace gemlet::media
