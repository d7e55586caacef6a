#include "model/assistant.h"

#include <cmath>

namespace gemlet {
namespace {

uint64_t scratch_bytes(const Checkpoint& model) {
  const Config& config = model.config;
  uint64_t in_layer = 0;
  for (const LayerConfig& layer : config.layers) {
    in_layer = std::max<uint64_t>(in_layer, 2 * config.heads * layer.head_dim + layer.mlp_width);
  }
  const uint64_t floats =
      in_layer + model.tensor("pre_projection").cols + config.vocabulary_size + uint64_t{2} * config.hidden_size;
  return floats * sizeof(float) + 16 * Scratch::kAlignment;
}

}  // namespace

Assistant::Assistant(Backend& backend, const AssistantCheckpoint& checkpoint, const Decoder& target)
    : backend_(backend),
      target_(target),
      scratch_(backend, scratch_bytes(checkpoint.model)),
      input_(scratch_.tensor(1, 2 * target.embeddings().cols)),
      scores_(scratch_.tensor(1, target.embeddings().rows)) {
  const WeightLoader weights(backend, checkpoint.model, vectors_);
  pre_projection_ = weights.matrix("pre_projection");
  layers_.reserve(checkpoint.donors.size());
  for (int i = 0; i < std::ssize(checkpoint.donors); ++i) {
    layers_.emplace_back(weights.under("layers." + std::to_string(i)), i, /*experts=*/nullptr, /*pool=*/nullptr);
    layers_.back().borrow_keys(target.layer(checkpoint.donors[i]));
  }
  final_norm_ = weights.norm("norm");
  post_projection_ = weights.matrix("post_projection");
  if (checkpoint.chosen_centroids > 0) {
    centroid_head_.emplace(backend, checkpoint);
  } else {
    whole_head_ = weights.matrix("embed_tokens");
  }
}

uint64_t Assistant::bytes(const Backend& backend, const AssistantCheckpoint& checkpoint) {
  uint64_t total = scratch_bytes(checkpoint.model) + 2 * sizeof(int32_t) * checkpoint.token_ordering.size();
  for (const auto& [name, tensor] : checkpoint.model.tensors) total += backend.loaded_bytes(tensor);
  return total;
}

void Assistant::start(std::span<const float> target_hidden) {
  backend_.write(hidden().data, target_hidden.data(), target_hidden.size_bytes());
  backend_.normalize(hidden(), target_.final_norm());
}

void Assistant::guess(int32_t token, const Span& cached, std::span<Candidate> best) {
  // Drafts add no keys, so every guess of a round asks from the same position.
  const Span query{.first_position = cached.first_position, .rows = 1, .has_keys = false, .tables = cached.tables};
  backend_.begin_step({&query, 1});

  const ScratchScope temporaries(scratch_);
  const Tensor x = scratch_.tensor(1, pre_projection_->rows);
  backend_.lookup(target_.embeddings(), {&token, 1}, std::sqrt(static_cast<float>(embedding().cols)), embedding());
  backend_.project({input_}, *pre_projection_, x);
  run_layers(x);
  backend_.normalize(x, final_norm_);
  backend_.project({x}, *post_projection_, hidden());

  if (centroid_head_) return centroid_head_->top_k(x, scores_, best);
  backend_.project({x}, *whole_head_, scores_);
  backend_.top_k(scores_, best);
}

void Assistant::run_layers(Tensor x) {
  const Step step{};
  const Pass pass{.backend = backend_, .scratch = scratch_, .step = step, .x = x};
  for (DecoderLayer& layer : layers_) layer.forward(pass, {0, 1}, /*per_layer_input=*/{});
}

}  // namespace gemlet
