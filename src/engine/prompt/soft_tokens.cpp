#include "engine/prompt/soft_tokens.h"

#include <algorithm>
#include <list>
#include <mutex>

#include "base/numbers.h"
#include "engine/prompt/onnx_encoder.h"
#include "engine/prompt/prepared_media.h"
#include "media/mel.h"
#include "model/towers/encoder.h"

namespace gemlet {
namespace {

constexpr uint64_t kRememberedBytes = 64 * kMiB;  // Some twenty pictures, or two videos, for the 26B.

// The latest results, by content.
class Memo {
 public:
  using Key = std::array<uint64_t, 2>;

  uint64_t bytes() const { return bytes_; }

  SoftRows find(const Key& key) {
    const auto entry = std::ranges::find(entries_, key, &Entry::key);
    if (entry == entries_.end()) return nullptr;
    entries_.splice(entries_.begin(), entries_, entry);
    return entry->rows;
  }

  void add(const Key& key, const SoftRows& rows) {
    if (find(key)) return;
    bytes_ += entries_.emplace_front(Entry{key, rows}).bytes();
    for (; bytes_ > kRememberedBytes; entries_.pop_back()) bytes_ -= entries_.back().bytes();
  }

 private:
  struct Entry {
    Key key;
    SoftRows rows;

    uint64_t bytes() const { return rows->capacity() * sizeof(float); }
  };

  std::list<Entry> entries_;  // The one used last comes first.
  uint64_t bytes_ = 0;
};

// The memory of one tower.
struct TowerMemory {
  explicit TowerMemory(MemoryLedger& of) : ledger(of), held(of, MemoryLedger::Use::model) {}

  MemoryLedger& ledger;
  Reservation held;
  uint64_t whole_bytes = 0;
  uint64_t layer_bytes = 0;
  std::function<uint64_t(int soft_tokens)> working_bytes;
  std::function<void()> unload;
  bool is_loaded = false;
  bool is_at_work = false;

  template <class Input>
  void describe(Encoder<Input>& encoder) {
    whole_bytes = encoder.weight_bytes(Residency::whole);
    layer_bytes = encoder.weight_bytes(Residency::one_layer);
    working_bytes = [&encoder](int soft_tokens) { return encoder.working_bytes(soft_tokens); };
    unload = [&encoder] { encoder.unload(); };
  }

  void release() {
    if (std::exchange(is_loaded, false)) unload();
    held.resize(0);
  }
};

std::vector<float> frames_of(std::span<const float> clip, const AudioConfig& config) {
  if (!config.takes_raw_samples()) return media::log_mel(clip);
  std::vector<float> samples(round_up(clip.size(), config.frame_values));
  std::ranges::copy(clip, samples.begin());
  return samples;
}

}  // namespace

struct SoftTokens::State {
  // Makes the run's encoder if need be.
  TowerMemory& tower_for(const MediaRun& run) {
    const std::lock_guard lock(making);
    if (run.input->sound && !ear) {
      ear = make_audio_encoder(backend, model.audio());
      audio.describe(*ear);
    } else if (!run.input->sound && !eye) {
      eye = is_onnx() ? make_onnx_encoder(model.onnx_vision(), model.config().hidden_size, threads)
                      : make_image_encoder(backend, model.vision());
      vision.describe(*eye);
    }
    return run.input->sound ? audio : vision;
  }

  bool is_onnx() const { return !model.onnx_vision().empty(); }

  std::vector<float> encode(const PreparedMedia& input, const EncodeOptions& options, const Hooks& hooks) {
    if (input.sound) return ear->encode(frames_of(input.clip, model.audio().config), options);
    const Pixels pixels{input.picture.rgb, input.picture.size.width, input.picture.size.height};
    if (!is_onnx() || !hooks.aside) return eye->encode(pixels, options);
    std::vector<float> tokens;
    hooks.aside([&] { tokens = eye->encode(pixels, options); });
    return tokens;
  }

  const MediaModel& model;
  Backend& backend;
  int threads;
  bool remembers_sounds;  // A prompt seldom has one twice, so that is only of use to later prompts.
  MemoryLedger& host;
  TowerMemory vision;
  TowerMemory audio;
  std::mutex making;
  std::unique_ptr<ImageEncoder> eye;
  std::unique_ptr<AudioEncoder> ear;
  Memo memo;
};

SoftTokens::SoftTokens(const MediaModel& media, Backend& backend, const Options& options, MemoryLedger& host,
                       MemoryLedger& device)
    : state_(new State{media, backend, options.threads, options.keep_prompts, host,
                       TowerMemory(media.onnx_vision().empty() ? device : host), TowerMemory(device)}) {}

SoftTokens::~SoftTokens() = default;

SoftTokens::Needs SoftTokens::needs(const MediaRun& run) const {
  if (run.input->soft_tokens) return {};
  const TowerMemory& tower = state_->tower_for(run);
  const uint64_t working = tower.working_bytes(run.slots.count) + 2 * run.input->clip.size_bytes();  // With its frames.
  return {working + tower.layer_bytes, working + tower.whole_bytes, &tower.ledger};
}

uint64_t SoftTokens::result_bytes(const MediaRun& run) const {
  return run.input->soft_tokens ? 0 : sizeof(float) * run.slots.count * state_->model.config().hidden_size;
}

SoftRows SoftTokens::recall(const MediaRun& run, bool from_memory) {
  if (run.input->soft_tokens) return run.input->soft_tokens;
  return from_memory ? state_->memo.find(run.content) : nullptr;
}

Reservation& SoftTokens::engage(const MediaRun& run, bool keep, EncoderWork& work) {
  TowerMemory& tower = state_->tower_for(run);
  if (!keep) tower.release();
  const bool was_loaded = std::exchange(tower.is_loaded, keep);
  tower.is_at_work = true;
  work.tower = {nullptr, [&tower, was_loaded](void* /*nothing*/) {
                  tower.is_at_work = false;
                  tower.is_loaded = was_loaded || (tower.is_loaded && tower.held.bytes() >= tower.whole_bytes);
                  tower.held.resize(tower.is_loaded ? tower.whole_bytes : 0);
                }};
  return tower.held;
}

bool SoftTokens::is_at_work() const { return state_->vision.is_at_work || state_->audio.is_at_work; }

void SoftTokens::encode(EncoderWork& work, const EncodedPrompt& text, std::span<SoftRows> results, const Hooks& hooks) {
  struct Held {
    Reservation memory;
    std::vector<float> rows;
  };
  for (size_t i = 0; i < work.runs.size(); ++i) {
    const MediaRun& run = text.media[work.runs[i]];
    SoftRows& result = results[work.runs[i]];
    result = recall(run, /*from_memory=*/hooks.tap == nullptr);  // A film may show a frame twice.
    if (result) continue;
    if (hooks.between_ops) hooks.between_ops();
    const EncodeOptions options{.residency = state_->tower_for(run).is_loaded ? Residency::whole : Residency::one_layer,
                                .between_ops = hooks.between_ops,
                                .tap = hooks.tap};
    const auto held =
        std::make_shared<Held>(Held{std::move(work.results[i]), state_->encode(*run.input, options, hooks)});
    result = {held, &held->rows};
    if (state_->remembers_sounds || !run.input->sound) state_->memo.add(run.content, result);
  }
}

uint64_t SoftTokens::held_bytes(const MemoryLedger& ledger) const {
  uint64_t bytes = &ledger == &state_->host ? state_->memo.bytes() : 0;
  for (const TowerMemory* tower : {&state_->vision, &state_->audio}) {
    if (&tower->ledger == &ledger) bytes += tower->held.bytes();
  }
  return bytes;
}

bool SoftTokens::shed() {
  for (TowerMemory* tower : {&state_->audio, &state_->vision}) {
    if (!tower->is_loaded || tower->is_at_work) continue;
    tower->release();
    return true;
  }
  return std::exchange(state_->memo, {}).bytes() > 0;
}

}  // namespace gemlet
