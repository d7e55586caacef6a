#include "engine/outside/outside_model.h"

#include <cmath>

#include "backend/ranking.h"
#include "base/fail.h"
#include "base/stop.h"
#include "engine/prompt/prepared_media.h"
#include "media/mel.h"

namespace gemlet {
namespace {

std::vector<float> of_size(std::vector<float> values, int64_t expected, std::string_view what) {
  if (std::ssize(values) == expected) return values;
  fail(ErrorKind::model, "the decoder gave {} values as {}, where config.json calls for {}", values.size(), what,
       expected);
}

}  // namespace

OutsideModel::OutsideModel(const Setup& setup, const StoredTensor& embeddings, std::shared_ptr<OutsideDecoder> decoder,
                           OutsideLimits limits)
    : config_(setup.checkpoint().config),
      backend_(setup.backend()),
      decoder_(std::move(decoder)),
      limits_(std::move(limits)),
      embeddings_(backend_.load_table(embeddings)),
      per_layer_inputs_(WeightLoader(backend_, setup.checkpoint(), vectors_)),
      scratch_(backend_, 0) {}

void OutsideModel::check(const EncodedPrompt& text) const {
  constexpr double kFramesPerSecond = 100;
  for (const MediaRun& run : text.media) {
    const int frames = run.input->sound ? media::mel_frames(run.input->clip.size()) : 0;
    if (frames <= limits_.sound_frames) continue;
    fail(ErrorKind::media, "a sound lasts {:.2f} s, but the audio graphs take at most {:.2f} s; give a shorter one",
         (frames + 1) / kFramesPerSecond, (limits_.sound_frames + 1) / kFramesPerSecond);
  }
}

RowRange OutsideModel::step(Sequence& sequence, int first_logits) {
  const int first = std::min(shared_length(held_, sequence.keys), first_logits);
  const bool needs_logits = first == first_logits;
  const int end = needs_logits ? sequence.length() : first_logits;
  const RowRange positions{first, std::clamp(decoder_->most_rows(first), 1, end - first)};
  held_.resize(first);
  forward(sequence, positions, needs_logits);
  held_.insert(held_.end(), sequence.keys.begin() + first, sequence.keys.begin() + positions.end());
  return positions;
}

void OutsideModel::forward(Sequence& sequence, RowRange positions, bool needs_logits) {
  const size_t rows = positions.count;
  const size_t hidden = config_.hidden_size;
  const size_t per_layer = PerLayerInputs::floats_per_row(config_);
  scratch_.clear(sizeof(float) * rows * (hidden + 2 * per_layer) + 3 * Scratch::kAlignment);
  const Tensor x = scratch_.tensor(positions.count, config_.hidden_size);

  TokenIds tokens(sequence.text.ids.begin() + positions.first, sequence.text.ids.begin() + positions.end());
  backend_.lookup(*embeddings_, tokens, std::sqrt(static_cast<float>(hidden)), x);
  for (size_t i = 0; i < sequence.text.media.size(); ++i) {
    const RowRange slots = sequence.text.media[i].slots;
    for (int at = std::max(slots.first, positions.first); at < std::min(slots.end(), positions.end()); ++at) {
      if (!sequence.soft_tokens[i]) sequence.soft_tokens[i] = encode(sequence.text.media[i]);
      std::copy_n(sequence.soft_tokens[i]->data() + (at - slots.first) * hidden, hidden, x.row(at - positions.first));
      tokens[at - positions.first] = 0;  // For its per-layer inputs, a slot is the pad token.
    }
  }
  const Step step{.tokens = tokens};
  const Tensor inputs = per_layer_inputs_.prepare({backend_, scratch_, step, x, {}}, config_.layer_count());
  decoder_->forward(
      {positions.first, positions.count, {x.data, rows * hidden}, {inputs.data, rows * per_layer}, needs_logits});
}

SoftRows OutsideModel::encode(const MediaRun& run) {
  const PreparedMedia& input = *run.input;
  if (input.soft_tokens) return input.soft_tokens;
  std::vector<float> tokens =
      input.sound ? decoder_->hear(media::log_mel(input.clip))
                  : decoder_->see(input.picture.rgb, {input.picture.size.height, input.picture.size.width});
  return std::make_shared<const std::vector<float>>(
      of_size(std::move(tokens), int64_t{run.slots.count} * config_.hidden_size, "soft tokens"));
}

Tensor OutsideModel::logits(int row) {
  logits_ = of_size(decoder_->logits(row), config_.vocabulary_size, "logits");
  return {logits_.data(), 1, config_.vocabulary_size, config_.vocabulary_size};
}

void OutsideModel::trace(EncodedPrompt text, const Trace& trace) {
  if (trace.wants_stage) fail(ErrorKind::usage, "an outside decoder gives logits, but none of its stages");
  Sequence sequence(std::move(text));
  for (int next = std::max(trace.first_logits, 0); trace.on_logits && next < sequence.length();) {
    throw_if_stopped(trace.should_stop);
    for (const RowRange positions = step(sequence, next); next < positions.end(); ++next) {
      logits(next - positions.first);
      for (float& logit : logits_) logit = soft_cap(logit, config_.logit_cap);
      trace.on_logits(logits_);
    }
  }
}

}  // namespace gemlet
