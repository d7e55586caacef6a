#pragma once

#include <map>
#include <random>
#include <set>
#include <span>
#include <vector>

#include "backend/operands.h"
#include "checkpoint/config.h"
#include "gemlet/request.h"
#include "text/guide.h"

namespace gemlet {

// The soft cap of the logits; a `cap` of 0 is none. It keeps their order, so only those that matter need it.
float soft_cap(float logit, float cap);

// Throws unless all are finite.
void check_logits(std::span<const float> logits);

// Picks tokens, with the steps in transformers' order: biases, penalties, temperature, top-k, top-p, min-p.
//
// It works from a short list of the highest logits, which the back end finds. The list is longer than top-k by as many
// tokens as could be pushed out of it, so the result is exact.
class Sampler {
 public:
  // Throws for settings out of range. The ids of `banned` are never picked.
  Sampler(const Sampling& sampling, const GenerationDefaults& defaults, const Config& config,
          std::vector<int32_t> banned);

  // Whether this pick needs every logit: a mask or a bias can bring up any token.
  bool needs_row(const Allowed& allowed) const { return !allowed.bits.empty() || has_offsets(); }

  // Room for the back end to put the highest logits in, before their soft cap.
  std::span<Candidate> candidates(const Allowed& allowed = {});
  int candidate_count() const { return candidate_count_; }  // If a guide bans none.

  // Or else, takes them from a whole row, which it overwrites.
  void take_candidates(std::span<float> logits, const Allowed& allowed);

  // Picks from those. `history` is the sequence so far. Throws if a logit is not finite.
  int32_t pick(std::span<const int32_t> history);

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
  std::vector<Candidate> candidates_;
  std::vector<int32_t> recent_;
};

}  // namespace gemlet
