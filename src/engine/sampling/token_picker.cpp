#include "engine/sampling/token_picker.h"

namespace gemlet {

void TokenPicker::begin() {
  entries_.clear();
  rankings_.clear();
  tops_.clear();
}

void TokenPicker::add(Generation& generation, int row) {
  const size_t index = rankings_.size();
  rankings_.emplace_back(generation.sampler.ranking(generation.guide.allowed())).row = row;
  if (generation.top_logprobs) add_scoring(row, *generation.top_logprobs);
  entries_.push_back({&generation, index});
}

Ranking& TokenPicker::add_scoring(int row, int top_count) {
  return rankings_.emplace_back(Ranking{.row = row, .best = tops_.emplace_back(top_count), .cap = cap_});
}

void TokenPicker::rank(Tensor logits) { backend_.rank(logits, rankings_); }

Picked TokenPicker::pick(size_t index) {
  Generation& generation = *entries_[index].generation;
  const Ranking& ranking = rankings_[entries_[index].ranking];
  if (generation.top_logprobs) {  // The sampler overwrites its lists.
    listed_.assign(ranking.best.begin(), ranking.best.end());
    listed_.insert(listed_.end(), ranking.named.begin(), ranking.named.end());
  }
  const int32_t id = generation.sampler.pick(ranking, generation.text.ids);
  generation.append(id);

  Picked picked{id, std::ranges::count(generation.stop_ids, id) > 0};
  if (!picked.is_stop) generation.guide.push(id);
  if (generation.top_logprobs && (!picked.is_stop || generation.scores_prompt)) {
    picked.logprobs =
        scores_of(rankings_[entries_[index].ranking + 1], *std::ranges::find(listed_, id, &Candidate::id));
  }
  return picked;
}

void TokenPicker::score(Tensor logits, std::span<const int32_t> tokens, int top_count, PromptScores& scores) {
  begin();
  listed_.resize(tokens.size());
  for (int row = 0; row < logits.rows; ++row) {
    listed_[row].id = tokens[row];
    add_scoring(row, top_count).named = {&listed_[row], 1};
  }
  rank(logits);
  for (const Ranking& ranking : rankings_) scores.push_back(scores_of(ranking, ranking.named.front()));
}

TokenLogprobs TokenPicker::scores_of(const Ranking& scoring, Candidate chosen) const {
  check_logits({&scoring.log_total, 1});
  // A device may round the cap differently, which must not take a certain token above 0.
  const auto score_of = [&](const Candidate& candidate) {
    return TokenScore{.id = candidate.id,
                      .logprob = std::min(soft_cap(candidate.logit, cap_) - scoring.log_total, 0.0F)};
  };
  TokenLogprobs scores{score_of(chosen)};
  std::ranges::sort(scoring.best, ranks_before);
  for (const Candidate& candidate : scoring.best) scores.top.push_back(score_of(candidate));
  return scores;
}

}  // namespace gemlet
