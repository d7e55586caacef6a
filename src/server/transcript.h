// Speech to text, clip by clip, for the API's route and for the command line.
#pragma once

#include <functional>
#include <string>
#include <utility>

#include "gemlet/event.h"
#include "gemlet/request.h"
#include "server/json_text.h"

namespace gemlet::server {

struct Transcription {
  Media sound{.kind = MediaKind::audio};
  std::string format = "text";  // Or "srt", "vtt", "json" or "verbose_json".

  // Hints for the model. Each may be empty.
  std::string language;
  std::string keywords;
  std::string context;
};

// What the model made of one clip.
struct Segment {
  double start = 0;  // Of the clip, in seconds. The model does not say when within it the words come.
  double end = 0;
  float temperature = 0;
  Reply reply;
};

struct TranscriptionHandlers {
  std::function<Reply(const Request&)> generate;
  std::function<void(const Segment&)> on_segment;

  // In seconds of sound, after each clip. The total is 0 if it is not known. May be unset.
  std::function<void(int done, int total)> on_progress;
};

// Each clip gets a request of its own, which is `settings` with the clip as its prompt. Throws a `cancelled` error if
// their `should_stop` says so.
void transcribe(const Transcription& job, const Request& settings, const TranscriptionHandlers& handlers);

// "01:02:03.450" for a `decimal_mark` of '.'.
std::string format_timestamp(double seconds, char decimal_mark = '.');

// Writes segments in the job's format.
class Transcript {
 public:
  explicit Transcript(const Transcription& job);

  void add(const Segment& segment);

  // What `add` puts between the text so far and that of the next clip.
  std::string_view separator_before(std::string_view text) const;

  // The output that is ready and has not been taken. JSON is ready only at the end.
  std::string take() { return std::exchange(output_, {}); }
  std::string finish();

  JsonText summary() const;  // The format "json".
  uint64_t bytes() const;    // The most memory that it takes, with the result of `finish`.

 private:
  void add_cue(const Segment& segment);

  std::string format_;
  std::string language_;
  std::string output_;
  std::string text_;
  JsonText segments_ = array();
  int count_ = 0;  // Of the cues or segments.
  double seconds_ = 0;
  int64_t input_tokens_ = 0;
  int64_t output_tokens_ = 0;
  bool was_cut_short_ = false;
};

}  // namespace gemlet::server
