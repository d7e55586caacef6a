#include "engine/token_picker.h"

#include <cmath>

#include "backend/select_top.h"

namespace gemlet {

Picked TokenPicker::pick(Job& job, Tensor logits) {
  const Allowed allowed = job.guide.allowed();
  if (job.sampler.needs_row(allowed)) {
    job.sampler.take_candidates(read(logits), allowed);
  } else {
    backend_.top_k(logits, job.sampler.candidates(allowed));
  }
  const int32_t id = job.sampler.pick(job.text.ids);
  job.text.ids.push_back(id);

  Picked picked{id, std::ranges::count(job.stop_ids, id) > 0};
  if (picked.is_stop) return picked;
  job.guide.push(id);
  if (job.top_logprobs) picked.logprobs = score(read(logits), id, *job.top_logprobs);
  return picked;
}

std::span<float> TokenPicker::read(Tensor logits) {
  row_.resize(logits.cols);
  backend_.read(row_.data(), logits.data, row_.size() * sizeof(float));
  return row_;
}

TokenLogprobs TokenPicker::score(std::span<float> logits, int32_t chosen, int top_count) const {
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
