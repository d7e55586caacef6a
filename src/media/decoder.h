#pragma once

#include <chrono>
#include <condition_variable>
#include <functional>
#include <memory>
#include <mutex>

#include "media/source.h"
#include "os/process.h"

namespace gemlet::media {

// Runs gemlet-decode, which keeps the libraries for pictures and sound, and their crashes, out of this process. It is
// slow to start, so it stays a few seconds for the next file, and threads take turns at it. After a second the next in
// line starts a process of its own, so a receiver may wait for memory that another request holds.
class Decoder {
 public:
  using Receiver = std::function<void(const Record&, std::vector<uint8_t> bytes)>;

  // Reads `input`, which is `source` or ffmpeg's conversion of it, with the job's memory reserved. False if the file is
  // declined.
  bool run(const Source& source, int input, const DecodeJob& job, const Receiver& receive);

  // Each page of a PDF or a TIFF file; one picture of any other, which for an animation is the first frame. A survey
  // comes first, by which the receiver can reserve memory for the pictures.
  void read_pages(const Source& source, const Sizing& sizing, const Receiver& receive);

  // Its `working_bytes` are what `read_pages` reserves. The format must have a reader.
  Survey survey(const Source& source, const Sizing& sizing);

 private:
  class Turn;
  enum class Outcome { done, declined, exhausted };

  Outcome attempt(const Source& source, int input, const DecodeJob& job, const Receiver& receive);
  Survey survey(const Source& source, int input, DecodeJob job, uint64_t file_bytes);
  void read_pages(const Source& source, int input, DecodeJob job, uint64_t file_bytes, const Receiver& receive);

  std::mutex mutex_;
  std::condition_variable turn_ended_;
  std::chrono::steady_clock::time_point next_turn_;
  uint64_t turns_ = 0;
  std::unique_ptr<ChildProcess> idle_;
};

}  // namespace gemlet::media
