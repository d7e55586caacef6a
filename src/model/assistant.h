#pragma once

#include "model/centroid_head.h"
#include "model/decoder.h"

namespace gemlet {

// Google's drafter. From a token and the hidden state that it was picked from, it guesses the next of each. It has no
// cache and reads no prompt: its layers attend to the target's keys and values.
class Assistant {
 public:
  Assistant(Backend& backend, const AssistantCheckpoint& checkpoint, const Decoder& target);

  static uint64_t bytes(const Backend& backend, const AssistantCheckpoint& checkpoint);

  // Begins a round from the target's stream at the last token that it has read, before the final norm.
  void start(std::span<const float> target_hidden);

  // Fills `best` with the likeliest tokens to follow `token`, as Backend::top_k does. The first token of a round is the
  // one that the target picked, and each later one the guess before. `cached` is the target's cache, as a span
  // that begins at its end.
  void guess(int32_t token, const Span& cached, std::span<Candidate> best);

 private:
  Tensor embedding() const { return input_.columns(0, input_.cols / 2); }
  Tensor hidden() const { return input_.columns(input_.cols / 2, input_.cols / 2); }
  void run_layers(Tensor x);

  Backend& backend_;
  const Decoder& target_;
  Scratch scratch_;
  Tensor input_;   // [1, 2 * the target's hidden size]
  Tensor scores_;  // [1, vocabulary]

  std::vector<std::unique_ptr<Buffer>> vectors_;
  std::unique_ptr<Weight> pre_projection_;
  std::vector<DecoderLayer> layers_;
  Norm final_norm_;
  std::unique_ptr<Weight> post_projection_;
  std::unique_ptr<Weight> whole_head_;  // One of these two.
  std::optional<CentroidHead> centroid_head_;
};

}  // namespace gemlet
