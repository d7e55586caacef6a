#include "engine/sampler.h"

#include <algorithm>
#include <cmath>

#include "backend/select_top.h"
#include "base/fail.h"

namespace gemlet {
namespace {

uint64_t fresh_seed() {
  std::random_device device;
  return uint64_t{device()} << 32 | device();
}

double total_weight(std::span<const Candidate> weighted) {
  double total = 0;
  for (const Candidate& candidate : weighted) total += candidate.logit;
  return total;
}

}  // namespace

float soft_cap(float logit, float cap) { return cap > 0 ? cap * std::tanh(logit / cap) : logit; }

Sampler::Sampler(const Sampling& sampling, const GenerationDefaults& defaults, const Config& config,
                 std::vector<int32_t> banned)
    : temperature_(sampling.temperature.value_or(defaults.temperature)),
      top_k_(sampling.top_k.value_or(defaults.top_k)),
      top_p_(sampling.top_p.value_or(defaults.top_p)),
      min_p_(sampling.min_p.value_or(defaults.min_p)),
      repeat_penalty_(sampling.repeat_penalty.value_or(defaults.repeat_penalty)),
      repeat_window_(sampling.repeat_window),
      logit_cap_(config.logit_cap),
      banned_(std::move(banned)),
      random_(sampling.seed ? *sampling.seed : fresh_seed()) {
  const auto require = [](bool holds, const char* rule) {
    if (!holds) fail(ErrorKind::usage, "{}", rule);
  };
  require(temperature_ >= 0 && std::isfinite(temperature_), "the temperature must be 0 or more");
  require(top_k_ >= 0, "top-k must be 0 or more");
  require(top_p_ >= 0 && top_p_ <= 1, "top-p must be between 0 and 1");
  require(min_p_ >= 0 && min_p_ <= 1, "min-p must be between 0 and 1");
  require(repeat_penalty_ >= 0.001F && repeat_penalty_ <= 1000, "the repeat penalty must be between 0.001 and 1000");
  require(repeat_window_ >= 0, "the repeat window must be 0 or more");

  std::ranges::sort(banned_);
  if (temperature_ == 0) top_k_ = 1;
  if (repeat_penalty_ == 1) repeat_window_ = 0;
  const bool needs_all = top_k_ == 0 || repeat_penalty_ < 1;  // A reward can lift any token.
  const int64_t listed = int64_t{top_k_} + repeat_window_ + std::ssize(banned_);
  candidate_count_ =
      needs_all ? config.vocabulary_size : static_cast<int>(std::min<int64_t>(listed, config.vocabulary_size));
}

std::span<Candidate> Sampler::candidates() {
  candidates_.resize(candidate_count_);
  return candidates_;
}

int32_t Sampler::pick(std::span<const int32_t> history) {
  if (!std::ranges::all_of(candidates_, [](const Candidate& candidate) { return std::isfinite(candidate.logit); })) {
    fail(ErrorKind::numeric,
         "the model's output is not a number: its weights are probably damaged; download them again");
  }
  adjust_logits(history);
  if (top_k_ > 0) {  // This also puts them in an order that no back end has a say in.
    const auto end = candidates_.begin() + std::min<ptrdiff_t>(top_k_, std::ssize(candidates_));
    std::partial_sort(candidates_.begin(), end, candidates_.end(), ranks_before);
    candidates_.erase(end, candidates_.end());
  }
  if (candidates_.size() == 1) return candidates_.front().id;

  // From here on, `logit` holds a weight relative to the likeliest token's.
  const float highest = std::ranges::min(candidates_, ranks_before).logit;
  for (Candidate& candidate : candidates_) candidate.logit = std::exp((candidate.logit - highest) / temperature_);
  if (top_p_ < 1) keep_nucleus();
  std::erase_if(candidates_,
                [&](const Candidate& candidate) { return candidate.logit < min_p_ || candidate.logit == 0; });

  // The standard distributions differ between libraries, and a seed should not.
  double remaining = static_cast<double>(random_() >> 11) * 0x1p-53 * total_weight(candidates_);
  for (const Candidate& candidate : candidates_) {
    remaining -= candidate.logit;
    if (remaining < 0) return candidate.id;
  }
  return candidates_.back().id;
}

void Sampler::adjust_logits(std::span<const int32_t> history) {
  std::erase_if(candidates_,
                [&](const Candidate& candidate) { return std::ranges::binary_search(banned_, candidate.id); });
  if (candidates_.empty()) fail(ErrorKind::model, "the model's generation settings suppress every token");

  recent_.assign(history.end() - std::min<ptrdiff_t>(repeat_window_, std::ssize(history)), history.end());
  std::ranges::sort(recent_);
  for (auto& [id, logit] : candidates_) {
    // Far out the cap rounds different logits to one value, so a greedy choice leaves it off where it can.
    if (top_k_ != 1 || !recent_.empty()) logit = soft_cap(logit, logit_cap_);
    if (std::ranges::binary_search(recent_, id)) logit = logit > 0 ? logit / repeat_penalty_ : logit * repeat_penalty_;
  }
}

// Keeps the fewest likeliest tokens that make up top-p.
void Sampler::keep_nucleus() {
  const double total = total_weight(candidates_);

  // All the tokens under this weight together fall short of what is to be left out, so they need no sorting.
  const double negligible = (1 - top_p_) * total / static_cast<double>(candidates_.size() + 1);
  std::erase_if(candidates_, [&](const Candidate& candidate) { return candidate.logit < negligible; });
  std::ranges::sort(candidates_, ranks_before);

  auto end = candidates_.begin();
  for (double kept = 0; end != candidates_.end() && (kept == 0 || kept < top_p_ * total); ++end) kept += end->logit;
  candidates_.erase(end, candidates_.end());
}

}  // namespace gemlet
