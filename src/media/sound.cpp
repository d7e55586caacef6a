#include "media/sound.h"

#include <algorithm>
#include <limits>
#include <numeric>

#include "base/fail.h"
#include "media/ffmpeg.h"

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

std::vector<float> read_sound(Decoder& decoder, const Source& source,
                              const std::function<void(int64_t)>& check_length) {
  std::vector<float> samples;
  const auto receive = [&](const Record& record, const std::vector<uint8_t>& bytes) {
    const std::span piece(reinterpret_cast<const float*>(bytes.data()), bytes.size() / sizeof(float));
    const int64_t count = std::max<int64_t>(record.found.length, std::ssize(samples) + std::ssize(piece));
    if (count > kMostSamples)
      source.refuse(fmt::format("is longer than the limit of {} hours; give a part of it", kLongestSeconds / 3600));
    check_length(count);
    if (record.kind == Record::survey) samples.reserve(count + 1);
    samples.insert(samples.end(), piece.begin(), piece.end());
  };
  const Job job{source.format().reader};
  if (job.reader == Reader::sound && decoder.run(source, source.descriptor(), job, receive)) return samples;

  // ffmpeg only decodes, so that a sound gives the same samples in every format that loses nothing.
  samples.clear();
  Ffmpeg ffmpeg(source, {}, {"-map", "0:a:0", "-map_metadata", "-1", "-c:a", "pcm_f32be", "-f", "au"});
  decoder.run(source, ffmpeg.output(), {Reader::sound}, receive);
  ffmpeg.finish(!samples.empty());
  return samples;
}

uint64_t sound_working_bytes(Decoder& decoder, const Source& source, int64_t most_samples) {
  constexpr int64_t kLeastBytesPerSecond = 750;  // Opus at its lowest rate.
  const Survey found = decoder.survey(source, {});
  const int64_t samples = found.length > 0 ? found.length : source.size() * kSampleRate / kLeastBytesPerSecond;
  const uint64_t result = sizeof(float) * std::min({samples, most_samples, kMostSamples});
  if (found.length > 0) return result + found.working_bytes;
  return 2 * result + 2 * kFfmpegBytes + source.copied_bytes();  // A vector that grows is copied.
}

std::vector<std::span<const float>> split_at_pauses(std::span<const float> samples) {
  std::vector<std::span<const float>> clips;
  while (samples.size() > kLongestClip)
    samples = samples.subspan(clips.emplace_back(samples.first(find_pause(samples))).size());
  clips.push_back(samples);
  return clips;
}

}  // namespace gemlet::media
