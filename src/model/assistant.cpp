#include "model/assistant.h"

#include <cmath>

namespace gemlet {
namespace {

uint64_t scratch_bytes(const AssistantCheckpoint& checkpoint, int sequences) {
  const Checkpoint& model = checkpoint.model;
  const Config& config = model.config;
  uint64_t in_layer = 0;
  for (const LayerConfig& layer : config.layers) {
    in_layer = std::max<uint64_t>(in_layer, 2 * config.heads * layer.head_dim + layer.mlp_width);
  }
  const uint64_t centroids = checkpoint.chosen_centroids > 0 ? model.tensor("centroids").rows : 0;
  const uint64_t floats = in_layer + model.tensor("pre_projection").cols + config.vocabulary_size + centroids +
                          uint64_t{2} * config.hidden_size + kMaxDecodeRows;
  return sizeof(float) * floats * sequences + sizeof(int32_t) * checkpoint.token_ordering.size() +
         16 * Scratch::kAlignment;
}

}  // namespace

Assistant::Assistant(Backend& backend, const AssistantCheckpoint& checkpoint, const Decoder& target, int sequences)
    : backend_(backend),
      target_(target),
      scratch_(backend, scratch_bytes(checkpoint, sequences)),
      input_(scratch_.tensor(sequences, 2 * target.embeddings().cols)),
      tokens_(scratch_.array<int32_t>(uint64_t{kMaxDecodeRows} * input_.rows)) {
  const WeightLoader weights(backend, checkpoint.model, vectors_);
  pre_projection_ = weights.matrix("pre_projection");
  layers_.reserve(checkpoint.donors.size());
  for (int i = 0; i < std::ssize(checkpoint.donors); ++i) {
    layers_.emplace_back(weights.under("layers." + std::to_string(i)), i);
    layers_.back().borrow_keys(target.layer(checkpoint.donors[i]));
  }
  final_norm_ = weights.norm("norm");
  post_projection_ = weights.matrix("post_projection");
  head_ = weights.matrix("embed_tokens");
  if (checkpoint.chosen_centroids == 0) return;
  centroids_ = weights.matrix("centroids");
  const std::span ordering(checkpoint.token_ordering);
  auto* tokens = scratch_.array<int32_t>(ordering.size());
  backend.write(tokens, ordering.data(), ordering.size_bytes());
  clusters_ = {.chosen = checkpoint.chosen_centroids, .tokens = tokens};
}

uint64_t Assistant::bytes(const Backend& backend, const AssistantCheckpoint& checkpoint, int sequences) {
  uint64_t total = scratch_bytes(checkpoint, sequences) + sizeof(int32_t) * checkpoint.token_ordering.size();
  for (const auto& [name, tensor] : checkpoint.model.tensors) total += backend.loaded_bytes(tensor);
  return total;
}

// Drafts add no keys, so every guess of a round asks from the same position.
void Assistant::start(std::span<const Start> starts) {
  if (std::ssize(starts) > input_.rows) throw std::logic_error("more sequences want drafts than was planned");
  rows_ = static_cast<int>(starts.size());
  guessed_ = 0;
  std::vector<int32_t> ids;
  std::vector<float> inputs;
  std::vector<Span> queries;
  for (const auto& [token, state, cached] : starts) {
    ids.push_back(token);
    inputs.resize(inputs.size() + embedding().cols);
    inputs.insert(inputs.end(), state.begin(), state.end());
    queries.push_back({.first_position = cached.first_position, .rows = 1, .has_keys = false, .tables = cached.tables});
  }
  backend_.begin_step(queries);
  backend_.write(tokens(0), ids.data(), sizeof(int32_t) * ids.size());
  backend_.write(input_.data, inputs.data(), sizeof(float) * inputs.size());
  backend_.normalize(hidden(), target_.final_norm());
}

Tensor Assistant::guess() {
  const ScratchScope temporaries(scratch_);
  const Tensor x = scratch_.tensor(rows_, pre_projection_->rows);
  backend_.lookup_chosen(target_.embeddings(), tokens(guessed_), std::sqrt(static_cast<float>(embedding().cols)),
                         embedding());
  backend_.project({input()}, *pre_projection_, x);
  run_layers(x);
  backend_.normalize(x, final_norm_);
  backend_.project({x}, *post_projection_, hidden());
  const Tensor logits = score(x);
  backend_.choose_tokens(logits, tokens(++guessed_));
  return logits;
}

Tensor Assistant::score(Tensor x) {
  const Tensor logits = scratch_.tensor(rows_, head_->rows);
  if (centroids_) {
    clusters_.scores = scratch_.tensor(rows_, centroids_->rows);
    backend_.project({x}, *centroids_, clusters_.scores);
    backend_.project_clusters(x, *head_, clusters_, logits);
  } else {
    backend_.project({x}, *head_, logits);
  }
  return logits;
}

std::vector<int32_t> Assistant::guesses() {
  std::vector<int32_t> ids(static_cast<size_t>(guessed_) * rows_);
  backend_.read(ids.data(), tokens(1), sizeof(int32_t) * ids.size());
  return ids;
}

void Assistant::run_layers(Tensor x) {
  const Step step{};
  const Pass pass{.backend = backend_, .scratch = scratch_, .step = step, .x = x};
  for (DecoderLayer& layer : layers_) layer.forward(pass, {0, x.rows}, /*per_layer_input=*/{});
}

}  // namespace gemlet
