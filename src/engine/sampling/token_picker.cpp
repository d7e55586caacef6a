#include "engine/sampling/token_picker.h"

#include <cmath>

#include "backend/select_top.h"

namespace gemlet {
namespace {

// A request that needs a longer list than this asks for its own, so as not to lengthen all the others.
constexpr int kMostRanked = 256;
constexpr int kSpareRanked = 8;  // For the few tokens that a guide may ban.

}  // namespace

void TokenPicker::begin(Tensor logits, std::span<Generation* const> generations) {
  logits_ = logits;
  size_t each = 0;
  for (const Generation* generation : generations) {
    const int count = generation->sampler.candidate_count() + kSpareRanked;
    if (logits.rows > 1 && count < std::min(kMostRanked, logits.cols) && !generation->sampler.needs_row({})) {
      each = std::max<size_t>(each, count);
    }
  }
  ranked_.resize(each * logits.rows);
  if (each > 0) backend_.top_k_of_rows(logits, ranked_);
}

void TokenPicker::find_best(int row, std::span<Candidate> best) {
  const size_t each = ranked_.size() / logits_.rows;
  if (best.size() > each) return backend_.top_k(logits_.slice({row, 1}), best);
  const std::span<Candidate> ranked = std::span(ranked_).subspan(row * each, each);
  std::ranges::nth_element(ranked, ranked.begin() + std::ssize(best), ranks_before);
  std::ranges::copy(ranked.first(best.size()), best.begin());
}

Picked TokenPicker::pick(Generation& generation, int row) {
  const Tensor logits = logits_.slice({row, 1});
  const Allowed allowed = generation.guide.allowed();
  if (generation.sampler.needs_row(allowed)) {
    generation.sampler.take_candidates(read(logits), allowed);
  } else {
    find_best(row, generation.sampler.candidates(allowed));
  }
  const int32_t id = generation.sampler.pick(generation.text.ids);
  generation.append(id);

  Picked picked{id, std::ranges::count(generation.stop_ids, id) > 0};
  if (!picked.is_stop) generation.guide.push(id);
  if (generation.top_logprobs && (!picked.is_stop || generation.scores_prompt))
    picked.logprobs = score(logits, id, *generation.top_logprobs);
  return picked;
}

std::span<float> TokenPicker::read(Tensor logits) {
  row_.resize(logits.cols);
  backend_.read(row_.data(), logits.data, row_.size() * sizeof(float));
  return row_;
}

TokenLogprobs TokenPicker::score(Tensor row, int32_t chosen, int top_count) {
  const std::span<float> logits = read(row);
  check_logits(logits);
  std::vector<Candidate> top(std::clamp<size_t>(top_count, 1, logits.size()));
  select_top(logits, top);
  std::ranges::sort(top, ranks_before);

  for (float& logit : logits) logit = soft_cap(logit, config_.logit_cap);
  const float highest = logits[top.front().id];
  double total = 0;
  for (const float logit : logits) total += std::exp(logit - highest);
  const auto score_of = [&, offset = highest + static_cast<float>(std::log(total))](int32_t id) {
    return TokenScore{.id = id, .logprob = logits[id] - offset};
  };

  TokenLogprobs scores{score_of(chosen)};
  for (const Candidate& candidate : std::span(top).first(std::min<size_t>(top_count, top.size()))) {
    scores.top.push_back(score_of(candidate.id));
  }
  return scores;
}

}  // namespace gemlet
