#include "media/sound.h"

#include <algorithm>
#include <limits>
#include <numeric>

#include "base/fail.h"
#include "media/ffmpeg.h"
#include "media/limits.h"
#include "media/resampler.h"
#include "media/wav.h"

namespace gemlet::media {
namespace {

constexpr int64_t kMostSamples = int64_t{kLongestSeconds} * kSampleRate;
constexpr size_t kShortestClip = 20 * kSampleRate;  // But for the last.
constexpr size_t kShortestLastClip = kSampleRate;
constexpr size_t kPause = kSampleRate / 5;  // Longer than the gaps inside a word.

// Nothing if ffmpeg is needed.
std::optional<WavReader> open_plain_wav(const Source& source) {
  if (source.format().name != "WAV") return std::nullopt;
  WavReader wav(source, stream_of(source.bytes()));
  if (!wav.is_plain()) return std::nullopt;
  return wav;
}

std::vector<float> read_all(const Source& source, WavReader& wav, const std::function<void(int64_t)>& check_length) {
  const auto check = [&](int64_t count) {
    source.check_stop();
    if (count > kMostSamples) {
      fail(ErrorKind::media, "{} is longer than the limit of {} hours; give a part of it", source.name(),
           kLongestSeconds / 3600);
    }
    check_length(count);
  };
  const int64_t stated = divide_up(wav.frames().value_or(0) * kSampleRate, wav.rate());
  check(stated);

  std::vector<float> samples;
  samples.reserve(stated);
  Resampler resampler(wav.rate(), kSampleRate);
  for (std::vector<float> piece = wav.read_mono(); !piece.empty(); piece = wav.read_mono()) {
    resampler.add(piece, samples);
    check(std::ssize(samples));
  }
  resampler.finish(samples);
  return samples;
}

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

}  // namespace

std::vector<float> read_sound(const Source& source, const std::function<void(int64_t)>& check_length) {
  if (std::optional<WavReader> wav = open_plain_wav(source)) return read_all(source, *wav, check_length);

  // ffmpeg only decodes, so that a sound gives the same samples in every format that loses nothing.
  Ffmpeg ffmpeg(source, {}, {"-map", "0:a:0", "-map_metadata", "-1", "-c:a", "pcm_f32le", "-f", "wav"});
  const ByteStream output = ffmpeg.output();
  bool in_header = true;
  WavReader wav(source, [&](std::span<uint8_t> out) {
    const size_t size = output(out);
    if (in_header && size < out.size()) ffmpeg.finish(/*usable=*/false);
    return size;
  });
  in_header = false;
  std::vector<float> samples = wav.is_plain() ? read_all(source, wav, check_length) : std::vector<float>();
  ffmpeg.finish(!samples.empty());
  return samples;
}

uint64_t sound_working_bytes(const Source& source, int64_t most_samples) {
  const std::optional<WavReader> wav = open_plain_wav(source);
  const int64_t size = std::ssize(source.bytes());
  constexpr int64_t kLeastBytesPerSecond = 750;  // Opus at its lowest rate.
  const int64_t samples = size * kSampleRate / (wav ? wav->rate() : kLeastBytesPerSecond);
  const uint64_t result = sizeof(float) * std::min({samples, most_samples, kMostSamples});
  return 2 * result + (wav ? kMiB : kFfmpegBytes + size);  // A vector that grows is copied.
}

std::vector<std::span<const float>> split_at_pauses(std::span<const float> samples) {
  std::vector<std::span<const float>> clips;
  while (samples.size() > kLongestClip)
    samples = samples.subspan(clips.emplace_back(samples.first(find_pause(samples))).size());
  clips.push_back(samples);
  return clips;
}

}  // namespace gemlet::media
