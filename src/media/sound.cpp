#include "media/sound.h"

#include <algorithm>
#include <limits>
#include <numeric>
#include <utility>

#include "base/fail.h"
#include "media/ffmpeg.h"
#include "media/raw.h"

namespace gemlet::media {
namespace {

constexpr int64_t kMostSamples = int64_t{kLongestSeconds} * kSampleRate;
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

}  // namespace

std::vector<float> read_sound(Decoder& decoder, const Source& source, const std::function<void(int64_t)>& check_length,
                              MemoryMeter::Part& memory) {
  std::vector<float> samples;
  const auto check = [&](int64_t count) {
    if (count > kMostSamples)
      source.refuse(fmt::format("is longer than the limit of {} hours; give a part of it", kLongestSeconds / 3600));
    check_length(count);
  };
  const auto receive = [&](const Record& record, const std::vector<uint8_t>& bytes) {
    const std::span piece(reinterpret_cast<const float*>(bytes.data()), bytes.size() / sizeof(float));
    const int64_t count = std::max<int64_t>(record.found.length, std::ssize(samples) + std::ssize(piece));
    check(count);
    if (std::cmp_greater(count, samples.capacity())) {
      const size_t capacity = record.kind == Record::survey ? count + 1 : count + count / 4;
      memory.set(sizeof(float) * (samples.capacity() + capacity));
      samples.reserve(capacity);
      memory.set(sizeof(float) * capacity);
    }
    samples.insert(samples.end(), piece.begin(), piece.end());
  };

  DecodeJob job{.reader = Reader::sound, .memory = kDecoderBytes};
  if (const std::optional<SampleLayout>& raw = source.media().samples) {
    const int64_t count = count_raw_samples(source, *raw);
    check(count * kSampleRate / raw->rate);
    if (raw->rate == kSampleRate) {
      memory.set(sizeof(float) * count);
      samples = mix_raw_samples(source, *raw);
    } else {  // The resampler's library is linked to the decoder alone.
      job.raw_rate = raw->rate;
      job.raw_channels = raw->channels;
      if (count > 0) decoder.run(source, source.descriptor(), job, receive);
    }
  } else if (source.format().reader != Reader::sound || !decoder.run(source, source.descriptor(), job, receive)) {
    // ffmpeg only decodes, so that a sound gives the same samples in every format that loses nothing.
    const Ffmpeg::Options options{"-map", "0:a:0", "-map_metadata", "-1", "-c:a", "pcm_f32be", "-f", "au"};
    uint64_t limit = kFfmpegBytes;
    Ffmpeg::run(source, {}, options, limit, [&](Ffmpeg& ffmpeg) {
      samples.clear();
      decoder.run(source, ffmpeg.output(), job, receive);
      return !samples.empty();
    });
  }
  return samples;
}

std::vector<std::span<const float>> split_at_pauses(std::span<const float> samples) {
  std::vector<std::span<const float>> clips;
  while (samples.size() > kLongestClip)
    samples = samples.subspan(clips.emplace_back(samples.first(find_pause(samples))).size());
  clips.push_back(samples);
  return clips;
}

}  // namespace gemlet::media
