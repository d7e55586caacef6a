// Reads a recording of any length as clips that the model can hear, one at a time.
#pragma once

#include <functional>
#include <memory>
#include <optional>

#include "gemlet/chat.h"
#include "gemlet/memory.h"

namespace gemlet {

// Up to 30 seconds of a sound. All but the last have at least 20, and end where the sound is quietest.
struct SoundClip {
  double start = 0;  // In seconds from the start of the recording.
  double end = 0;
  Media samples;  // Ready for a Message.
};

// It holds about one clip in memory, however long the recording is.
class SoundReader {
 public:
  // `sound` must outlive this. Throws a `media` error if it is in no format for sound.
  explicit SoundReader(const Media& sound, StopCheck should_stop = {}, const MemoryAccount& account = {});
  ~SoundReader();

  // The length, for showing progress, if it can be learnt without decoding.
  std::optional<double> estimate_seconds();

  // Decodes the sound as `on_clip` takes it, so damage late in a file is found after the clips before it were given.
  void read(const std::function<void(SoundClip)>& on_clip);

 private:
  struct State;
  std::unique_ptr<State> state_;
};

}  // namespace gemlet
