#pragma once

#include "media/child_process.h"
#include "media/source.h"

namespace gemlet::media {

constexpr uint64_t kFfmpegBytes = 64 * kMiB;  // What it takes before it holds a frame.

// One run of ffmpeg on a source. It gets the bytes as a descriptor, never a name, and may open them only as the format
// that they were recognised as.
class Ffmpeg {
 public:
  using Options = std::vector<std::string>;

  Ffmpeg(const Source& source, const Options& for_input, const Options& for_output);

  std::string read(size_t size);  // Of its output: less only at the end.
  int output() const { return process_->output(); }

  // Throws, in ffmpeg's words, if it failed or if its output was not `usable`.
  void finish(bool usable);

 private:
  const Source& source_;
  std::optional<ChildProcess> process_;
};

std::string convert_to_png(const Source& source);  // For the pictures that libvips does not read.

}  // namespace gemlet::media
