#include "engine/prompt/soft_tokens.h"

#include <algorithm>
#include <list>

#include "base/numbers.h"
#include "engine/prompt/onnx_encoder.h"
#include "engine/prompt/prepared_media.h"
#include "media/mel.h"
#include "model/towers/encoder.h"

namespace gemlet {
namespace {

using Rows = std::shared_ptr<const std::vector<float>>;

constexpr uint64_t kRememberedBytes = 64 * kMiB;  // Some twenty pictures, or two videos, for the 26B.

// The latest results, by content.
class Memo {
 public:
  using Key = std::array<uint64_t, 2>;

  uint64_t bytes() const { return bytes_; }

  Rows find(const Key& key) {
    const auto entry = std::ranges::find(entries_, key, &Entry::key);
    if (entry == entries_.end()) return nullptr;
    entries_.splice(entries_.begin(), entries_, entry);
    return entry->rows;
  }

  void add(const Key& key, const Rows& rows) {
    if (find(key)) return;
    bytes_ += entries_.emplace_front(Entry{key, rows}).bytes();
    for (; bytes_ > kRememberedBytes; entries_.pop_back()) bytes_ -= entries_.back().bytes();
  }

 private:
  struct Entry {
    Key key;
    Rows rows;

    uint64_t bytes() const { return rows->capacity() * sizeof(float); }
  };

  std::list<Entry> entries_;  // The one used last comes first.
  uint64_t bytes_ = 0;
};

// An encoder, once it is made, and whether it holds its weights.
template <class Input>
class Tower {
 public:
  std::unique_ptr<Encoder<Input>> encoder;

  uint64_t held_bytes() const { return loaded_ ? encoder->weight_bytes(Residency::whole) : 0; }

  SoftTokens::Needs needs(int tokens) const {
    const uint64_t working = encoder->working_bytes(tokens);
    if (loaded_) return {working, working};
    return {working + encoder->weight_bytes(Residency::one_layer), working + encoder->weight_bytes(Residency::whole)};
  }

  std::vector<float> encode(const Input& input, bool keep, EncodeOptions options) {
    loaded_ = loaded_ || keep;
    options.residency = loaded_ ? Residency::whole : Residency::one_layer;
    return encoder->encode(input, options);
  }

  void unload() {
    if (encoder) encoder->unload();
    loaded_ = false;
  }

 private:
  bool loaded_ = false;
};

std::vector<float> frames_of(std::span<const float> clip, const AudioConfig& config) {
  if (!config.takes_raw_samples()) return media::log_mel(clip);
  std::vector<float> samples(round_up(clip.size(), config.frame_values));
  std::ranges::copy(clip, samples.begin());
  return samples;
}

}  // namespace

struct SoftTokens::State {
  // An ONNX tower, the frames of a sound and the remembered results are on the host, which a GPU's budget leaves out.
  bool counts_host() const { return !backend.traits().free_device_bytes; }
  bool counts_vision() const { return counts_host() || model.onnx_vision().empty(); }

  Tower<Pixels>& eye() {
    if (!vision.encoder) {
      vision.encoder = model.onnx_vision().empty()
                           ? make_image_encoder(backend, model.vision())
                           : make_onnx_encoder(model.onnx_vision(), model.config().hidden_size, threads);
    }
    return vision;
  }

  Tower<AudioFrames>& ear() {
    if (!audio.encoder) audio.encoder = make_audio_encoder(backend, model.audio());
    return audio;
  }

  std::vector<float> encode(const PreparedMedia& input, bool keep_tower, const EncodeOptions& options) {
    if (input.sound) return ear().encode(frames_of(input.clip, model.audio().config), keep_tower, options);
    const media::Picture& picture = input.picture;
    return eye().encode({picture.rgb, picture.size.width, picture.size.height}, keep_tower, options);
  }

  const MediaModel& model;
  Backend& backend;
  int threads;
  Tower<Pixels> vision;
  Tower<AudioFrames> audio;
  Memo memo;
};

SoftTokens::SoftTokens(const MediaModel& media, Backend& backend, const Options& options)
    : state_(new State{media, backend, options.threads}) {}

SoftTokens::~SoftTokens() = default;

SoftTokens::Needs SoftTokens::needs(const MediaRun& run) const {
  if (run.input->soft_tokens || state_->memo.find(run.content)) return {};
  if (!run.input->sound) return state_->counts_vision() ? state_->eye().needs(run.slots.count) : Needs{};
  const Needs tower = state_->ear().needs(run.slots.count);
  const uint64_t frames = state_->counts_host() ? 2 * run.input->clip.size_bytes() : 0;
  return {tower.least + frames, tower.comfortable + frames};
}

Rows SoftTokens::get(const MediaRun& run, bool keep_tower, const std::function<void()>& between_layers, Tap* tap) {
  if (run.input->soft_tokens) return run.input->soft_tokens;
  if (Rows remembered = state_->memo.find(run.content); remembered && tap == nullptr) return remembered;

  EncodeOptions options{.tap = tap};
  if (between_layers) options.on_progress = [&](int /*done*/, int /*layers*/) { between_layers(); };
  Rows rows = std::make_shared<const std::vector<float>>(state_->encode(*run.input, keep_tower, options));
  state_->memo.add(run.content, rows);
  return rows;
}

uint64_t SoftTokens::held_bytes() const {
  return (state_->counts_vision() ? state_->vision.held_bytes() : 0) + state_->audio.held_bytes() +
         (state_->counts_host() ? state_->memo.bytes() : 0);
}

void SoftTokens::shed() {
  if (state_->counts_vision()) state_->vision.unload();
  state_->audio.unload();
  if (state_->counts_host()) state_->memo = {};
}

}  // namespace gemlet
