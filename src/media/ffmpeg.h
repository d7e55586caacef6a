#pragma once

#include <functional>

#include "media/source.h"
#include "os/process.h"

namespace gemlet::media {

// What it takes before it holds a frame. ffmpeg 5.1 needs 55 MiB, most of that for its libraries' data and its stacks.
constexpr uint64_t kFfmpegBytes = 72 * kMiB;

// One run of ffmpeg on a source. It gets the bytes as a descriptor, never a name, and may open them only as the format
// that they were recognised as.
class Ffmpeg {
 public:
  using Options = std::vector<std::string>;

  // Starts ffmpeg for `use`, which reads its output and says whether that is usable. If it is not, or ffmpeg fails,
  // this throws in ffmpeg's words.
  //
  // `memory` is reserved, and is also ffmpeg's hard limit. No header says how many frames a codec will hold, so if that
  // runs out it is doubled, up to what the request can have, and all starts again.
  static void run(const Source& source, const Options& for_input, const Options& for_output, uint64_t& memory,
                  const std::function<bool(Ffmpeg&)>& use);

  std::string read(size_t size);  // Of its output: less only at the end.
  int output() const { return process_->output(); }

 private:
  Ffmpeg(const Source& source, const Options& for_input, const Options& for_output, uint64_t memory);

  bool finish(bool usable);  // False if it ran out of memory.

  const Source& source_;
  Reservation memory_;
  std::optional<ChildProcess> process_;
};

// For the pictures that libvips does not read. `memory` comes to count two copies of the result.
std::string convert_to_png(const Source& source, MemoryMeter& memory);

}  // namespace gemlet::media
