#pragma once

#include "engine/generation.h"

namespace gemlet {

// From rows of logits in the back end to a request's next token.
class TokenPicker {
 public:
  TokenPicker(Backend& backend, const Config& config) : backend_(backend), config_(config) {}

  // Takes the logits that the next picks are from, and ranks all their rows at once as far as `generations` are likely
  // to need.
  void begin(Tensor logits, std::span<Generation* const> generations);

  // Appends the token to the sequence.
  Picked pick(Generation& generation, int row);

  // How likely one row of logits makes a token that is already known.
  TokenLogprobs score(Tensor row, int32_t chosen, int top_count);

 private:
  void find_best(int row, std::span<Candidate> best);
  std::span<float> read(Tensor logits);

  Backend& backend_;
  const Config& config_;
  Tensor logits_;
  std::vector<Candidate> ranked_;  // The best of each row, equally many.
  std::vector<float> row_;
};

}  // namespace gemlet
