#pragma once

#include "checkpoint/assistant.h"
#include "model/decoder.h"

namespace gemlet {

// Google's drafter. From a token and the hidden state that it was picked from, it guesses the next of each. It has no
// cache and reads no prompt: its layers attend to the target's keys and values.
class Assistant {
 public:
  // A round can have up to so many `sequences`.
  Assistant(Backend& backend, const AssistantCheckpoint& checkpoint, const Decoder& target, int sequences);

  static uint64_t bytes(const Backend& backend, const AssistantCheckpoint& checkpoint, int sequences);

  // Where one sequence stands.
  struct Start {
    int32_t token;                  // The last that the target picked,
    std::span<const float> hidden;  // and its stream at the token before, without the final norm.
    Span cached;                    // The target's cache, as a span that begins at its end.
  };

  // Begins a round.
  void start(std::span<const Start> starts);

  // Guesses one more token of each, up to kMaxDecodeRows - 1, without waiting for the device. The logits, [sequences,
  // vocabulary], last until the next call.
  Tensor guess();

  // Those of the round, [guesses, sequences].
  std::vector<int32_t> guesses();

 private:
  Tensor input() const { return input_.slice({0, rows_}); }
  Tensor embedding() const { return input().columns(0, input_.cols / 2); }
  Tensor hidden() const { return input().columns(input_.cols / 2, input_.cols / 2); }
  int32_t* tokens(int index) const { return tokens_ + static_cast<ptrdiff_t>(index) * rows_; }
  Tensor score(Tensor x);
  void run_layers(Tensor x);

  Backend& backend_;
  const Decoder& target_;
  Scratch scratch_;
  Tensor input_;     // [sequences, 2 * the target's hidden size]
  int32_t* tokens_;  // [1 + guesses, sequences], in the back end.
  int rows_ = 0;
  int guessed_ = 0;

  std::vector<std::unique_ptr<Buffer>> vectors_;
  std::unique_ptr<Weight> pre_projection_;
  std::vector<DecoderLayer> layers_;
  Norm final_norm_;
  std::unique_ptr<Weight> post_projection_;
  std::unique_ptr<Weight> head_;

  // The E2B and E4B assistants score only the tokens of the clusters with the best centroids: 4,096 of 262,144.
  std::unique_ptr<Weight> centroids_;
  Clusters clusters_;
};

}  // namespace gemlet
