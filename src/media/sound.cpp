#include "media/sound.h"

#include <algorithm>
#include <cstdlib>
#include <limits>
#include <numeric>
#include <utility>

#include "base/fail.h"
#include "media/ffmpeg.h"
#include "media/raw.h"

namespace gemlet::media {
namespace {

constexpr size_t kShortestClip = 20 * kSampleRate;  // But for the last.
constexpr size_t kShortestLastClip = kSampleRate;
constexpr size_t kPause = kSampleRate / 5;  // Longer than the gaps inside a word.

// The middle of the quietest stretch; of equals, the last.
size_t find_pause(std::span<const float> samples) {
  size_t best = 0;
  float least = std::numeric_limits<float>::infinity();
  const size_t last = std::min<size_t>(kLongestClip, samples.size() - kShortestLastClip);
  for (size_t cut = kShortestClip; cut <= last; cut += kSamplesPerToken) {
    const std::span<const float> around = samples.subspan(cut - kPause / 2, kPause);
    const float energy = std::inner_product(around.begin(), around.end(), around.begin(), 0.0F);
    if (energy > least) continue;
    least = energy;
    best = cut;
  }
  return best;
}

// Where a sound goes as it is decoded.
struct SampleSink {
  std::function<void(int64_t)> expect;  // Learns how many samples there will be, if the file says.
  std::function<void(std::span<const float>)> take;
  std::function<void()> restart;  // Another decoder is taking over, from the first sample.
};

void check_hours(const Source& source, int64_t samples, int longest_seconds) {
  if (samples <= int64_t{longest_seconds} * kSampleRate) return;
  source.refuse(fmt::format("is longer than the limit of {} hours; give a part of it", longest_seconds / 3600));
}

void decode_samples(Decoder& decoder, const Source& source, const SampleSink& sink) {
  bool has_samples = false;
  const auto receive = [&](const Record& record, const std::vector<uint8_t>& bytes) {
    if (record.kind == Record::survey) return sink.expect(record.found.length);
    has_samples = has_samples || !bytes.empty();
    sink.take({reinterpret_cast<const float*>(bytes.data()), bytes.size() / sizeof(float)});
  };

  DecodeJob job{.reader = Reader::sound, .memory = kDecoderBytes};
  if (const std::optional<SampleLayout>& raw = source.media().samples) {
    job.raw_rate = raw->rate;  // The resampler's library is linked to the decoder alone.
    job.raw_channels = raw->channels;
    if (count_raw_samples(source, *raw) > 0) decoder.run(source, source.descriptor(), job, receive);
  } else if (source.format().reader != Reader::sound || !decoder.run(source, source.descriptor(), job, receive)) {
    // ffmpeg only decodes, so that a sound gives the same samples in every format that loses nothing.
    const Ffmpeg::Options options{"-map", "0:a:0", "-map_metadata", "-1", "-c:a", "pcm_f32be", "-f", "au"};
    uint64_t limit = kFfmpegBytes;
    Ffmpeg::run(source, {}, options, limit, [&](Ffmpeg& ffmpeg) {
      sink.restart();
      has_samples = false;
      decoder.run(source, ffmpeg.output(), job, receive);
      return has_samples;
    });
  }
}

// Cuts samples into clips as they come. It holds one clip, and the little that follows and decides where that ends.
class Clipper {
 public:
  Clipper(const Source& source, const ClipHandler& on_clip)
      : source_(source), on_clip_(on_clip), memory_(source.reserve(sizeof(float) * kHeld)) {
    held_.reserve(kHeld);
  }

  void take(std::span<const float> samples) {
    const size_t skipped = std::min<size_t>(repeated_, samples.size());
    repeated_ -= static_cast<int64_t>(skipped);
    for (samples = samples.subspan(skipped); !samples.empty();) {
      const std::span<const float> part = samples.first(std::min(samples.size(), kHeld - held_.size()));
      held_.insert(held_.end(), part.begin(), part.end());
      samples = samples.subspan(part.size());
      if (held_.size() == kHeld) hand_on(find_pause(held_));
    }
  }

  void restart() {
    held_.clear();
    repeated_ = handed_on_;
  }

  void finish() {
    if (held_.size() > kLongestClip) hand_on(find_pause(held_));
    if (!held_.empty() || handed_on_ == 0) hand_on(held_.size());
  }

 private:
  static constexpr size_t kHeld = kLongestClip + kShortestLastClip;

  void hand_on(size_t count) {
    const auto size = static_cast<int64_t>(count);
    check_hours(source_, handed_on_ + size, kLongestSecondsInClips);
    source_.off_the_clock([&] { on_clip_(handed_on_, std::span(held_).first(count)); });
    held_.erase(held_.begin(), held_.begin() + size);
    handed_on_ += size;
  }

  const Source& source_;
  const ClipHandler& on_clip_;
  Reservation memory_;
  std::vector<float> held_;
  int64_t handed_on_ = 0;
  int64_t repeated_ = 0;  // Samples that are about to come for a second time.
};

// ffmpeg copies the packets to nowhere, and says how far it has got in lines such as "out_time_us=61440000".
std::optional<double> time_packets(const Source& source) {
  constexpr std::string_view kKey = "out_time_us=";
  constexpr size_t kPiece = 4096;
  std::string report;  // Its last two pieces.
  uint64_t limit = kFfmpegBytes;
  const Ffmpeg::Options options{"-map", "0:a:0", "-c", "copy", "-progress", "pipe:1", "-f", "null"};
  Ffmpeg::run(source, {}, options, limit, [&](Ffmpeg& ffmpeg) {
    for (std::string piece; !(piece = ffmpeg.read(kPiece)).empty(); report += piece) {
      report.erase(0, report.size() - std::min(report.size(), kPiece));
    }
    return true;
  });
  const size_t at = report.rfind(kKey);
  const double seconds = at == std::string::npos ? 0 : std::strtod(report.c_str() + at + kKey.size(), nullptr) / 1e6;
  return seconds > 0 ? std::optional(seconds) : std::nullopt;
}

}  // namespace

std::vector<float> read_sound(Decoder& decoder, const Source& source, const std::function<void(int64_t)>& check_length,
                              MemoryMeter::Part& memory) {
  const auto check = [&](int64_t count) {
    check_hours(source, count, kLongestSeconds);
    check_length(count);
  };
  if (const std::optional<SampleLayout>& raw = source.media().samples) {
    const int64_t count = count_raw_samples(source, *raw);
    check(count * kSampleRate / raw->rate);
    if (raw->rate == kSampleRate) {
      memory.set(sizeof(float) * count);
      return mix_raw_samples(source, *raw);
    }
  }

  std::vector<float> samples;
  const auto make_room = [&](int64_t count, int64_t spare) {
    check(count);
    if (std::cmp_less_equal(count, samples.capacity())) return;
    memory.set(sizeof(float) * (samples.capacity() + count + spare));
    samples.reserve(count + spare);
    memory.set(sizeof(float) * (count + spare));
  };
  const auto take = [&](std::span<const float> piece) {
    const int64_t count = std::ssize(samples) + std::ssize(piece);
    make_room(count, count / 4);
    samples.insert(samples.end(), piece.begin(), piece.end());
  };
  decode_samples(decoder, source, {[&](int64_t count) { make_room(count, 1); }, take, [&] { samples.clear(); }});
  return samples;
}

void read_clips(Decoder& decoder, const Source& source, const ClipHandler& on_clip) {
  Clipper clipper(source, on_clip);
  const auto expect = [&](int64_t count) { check_hours(source, count, kLongestSecondsInClips); };
  const auto take = [&](std::span<const float> piece) { clipper.take(piece); };
  decode_samples(decoder, source, {expect, take, [&] { clipper.restart(); }});
  clipper.finish();
}

std::optional<double> estimate_seconds(Decoder& decoder, const Source& source) try {
  if (const std::optional<SampleLayout>& raw = source.media().samples) {
    return static_cast<double>(count_raw_samples(source, *raw)) / raw->rate;
  }
  int64_t samples = 0;
  if (source.format().reader == Reader::sound) {
    decoder.run(source, source.descriptor(), {.reader = Reader::sound, .survey_only = true, .memory = kDecoderBytes},
                [&](const Record& record, const std::vector<uint8_t>& /*bytes*/) { samples = record.found.length; });
  }
  return samples > 0 ? static_cast<double>(samples) / kSampleRate : time_packets(source);
} catch (const Error& error) {
  if (error.kind() != ErrorKind::media) throw;
  return std::nullopt;  // If that is more than a want of ffmpeg, reading the sound will say so.
}

std::vector<std::span<const float>> split_at_pauses(std::span<const float> samples) {
  std::vector<std::span<const float>> clips;
  while (samples.size() > kLongestClip)
    samples = samples.subspan(clips.emplace_back(samples.first(find_pause(samples))).size());
  clips.push_back(samples);
  return clips;
}

}  // namespace gemlet::media
