#pragma once

#include <map>
#include <random>
#include <set>
#include <span>
#include <vector>

#include "backend/ranking.h"
#include "checkpoint/config.h"
#include "gemlet/request.h"
#include "text/guide.h"

namespace gemlet {

// Throws unless all are finite.
void check_logits(std::span<const float> logits);

// Picks tokens, with the steps in transformers' order: biases, penalties, temperature, top-k, top-p, min-p.
//
// It works from a short list of the highest logits, which the back end finds. The list is longer than top-k by as many
// tokens as could be pushed out of it, and a token with a bias or a penalty joins it wherever it ranks, so the result
// is exact.
class Sampler {
 public:
  // Throws for settings out of range. The ids of `banned` are never picked.
  Sampler(const Sampling& sampling, const GenerationDefaults& defaults, const Config& config,
          std::vector<int32_t> banned);

  // What to ask of the back end for the next pick. Its lists lie in the sampler, and `allowed` must last as long.
  Ranking ranking(const Allowed& allowed = {});

  // Picks from the answer. `history` is the sequence so far. Throws if a logit is not finite.
  int32_t pick(const Ranking& ranking, std::span<const int32_t> history);

  // About the most that it holds, apart from a few bytes for each token that it has picked.
  uint64_t bytes() const;

 private:
  bool has_offsets() const { return !offsets_.empty(); }
  int32_t draw();
  void adjust_logits(std::span<const int32_t> history);
  void keep_nucleus();

  float temperature_;
  int top_k_;
  float top_p_;
  float min_p_;
  float repeat_penalty_;
  int repeat_window_;
  float presence_penalty_;
  float frequency_penalty_;
  float logit_cap_;
  int vocabulary_size_;
  std::vector<int32_t> banned_;  // Sorted.
  std::span<const int32_t> banned_now_;
  int candidate_count_ = 0;
  std::map<int32_t, float> offsets_;  // What is added to a token's logit: its bias, less its penalties so far.
  std::set<int32_t> picked_;
  std::mt19937_64 random_;
  std::vector<Candidate> candidates_;  // Those with offsets come last.
  std::vector<uint64_t> unmoved_;      // The tokens that are allowed and have none, as bits.
  std::vector<int32_t> recent_;
};

}  // namespace gemlet
