#pragma once

#include <functional>
#include <mutex>

#include "media/child_process.h"
#include "media/source.h"

namespace gemlet::media {

// Runs gemlet-decode, which keeps the libraries for pictures and sound, and their crashes, out of this process. It is
// slow to start, so it stays a few seconds for the next file. Threads take turns.
class Decoder {
 public:
  using Receiver = std::function<void(const Record&, std::vector<uint8_t> bytes)>;

  // Reads `input`, which is `source` or ffmpeg's conversion of it. False if the file is declined.
  bool run(const Source& source, int input, const Job& job, const Receiver& receive);

  // Each page of a PDF or a TIFF file; one picture of any other, which for an animation is the first frame.
  void read_pages(const Source& source, const Sizing& sizing, const Receiver& receive);

  Survey survey(const Source& source, const Sizing& sizing);  // Its `working_bytes` leave out the results.

 private:
  bool exchange(const Source& source, int input, const Job& job, const Receiver& receive);

  std::timed_mutex busy_;
  std::optional<ChildProcess> process_;
};

}  // namespace gemlet::media
