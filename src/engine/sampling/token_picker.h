#pragma once

#include <deque>

#include "engine/generation.h"

namespace gemlet {

// From rows of logits in the back end to the next tokens of several requests, with one wait for the device.
class TokenPicker {
 public:
  TokenPicker(Backend& backend, const Config& config) : backend_(backend), cap_(config.logit_cap) {}

  // A round has one `add` for each request that is to get a token, one `rank`, and then a `pick` for each, by the order
  // in which they were added. That appends the token to the sequence.
  void begin();
  void add(Generation& generation, int row);
  void rank(Tensor logits);
  Picked pick(size_t index);

  // Adds to `scores` how likely each row makes its token, which is already known.
  void score(Tensor logits, std::span<const int32_t> tokens, int top_count, PromptScores& scores);

 private:
  struct Entry {
    Generation* generation;
    size_t ranking;  // For its sampler. If it wants logprobs, the next is for those.
  };

  Ranking& add_scoring(int row, int top_count);
  TokenLogprobs scores_of(const Ranking& scoring, Candidate chosen) const;

  Backend& backend_;
  float cap_;
  std::vector<Entry> entries_;
  std::vector<Ranking> rankings_;
  std::deque<std::vector<Candidate>> tops_;  // Of the rankings for logprobs.
  std::vector<Candidate> listed_;
};

}  // namespace gemlet
