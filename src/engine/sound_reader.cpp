#include "gemlet/error.h"
#include "gemlet/sound.h"
#include "media/sound.h"
#include "os/output_file.h"

namespace gemlet {

struct SoundReader::State {
  media::Source source;
  media::Decoder decoder;
};

SoundReader::SoundReader(const Media& sound, StopCheck should_stop, const MemoryAccount& account) {
  if (sound.kind != MediaKind::audio) throw Error(ErrorKind::usage, "only media of the kind `audio` have clips");
  state_.reset(new State{media::Source(sound, std::move(should_stop), account)});
}

SoundReader::~SoundReader() = default;

std::optional<double> SoundReader::estimate_seconds() {
  return media::estimate_seconds(state_->decoder, state_->source);
}

void SoundReader::read(const std::function<void(SoundClip)>& on_clip) {
  const auto seconds = [](int64_t samples) { return static_cast<double>(samples) / media::kSampleRate; };
  const Reservation copy = state_->source.reserve(sizeof(float) * media::kLongestClip);
  media::read_clips(state_->decoder, state_->source, [&](int64_t first, std::span<const float> samples) {
    Media sound{.kind = MediaKind::audio, .bytes = std::string(bytes_of(samples)), .samples = SampleLayout()};
    on_clip({seconds(first), seconds(first + std::ssize(samples)), std::move(sound)});
  });
}

}  // namespace gemlet
