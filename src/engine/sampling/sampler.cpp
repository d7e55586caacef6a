#include "engine/sampling/sampler.h"

#include <algorithm>
#include <cmath>
#include <limits>

#include "base/fail.h"
#include "base/numbers.h"

namespace gemlet {
namespace {

[[noreturn]] void fail_not_a_number() {
  fail(ErrorKind::numeric, "the model's output is not a number: its weights are probably damaged; download them again");
}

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

void check_logits(std::span<const float> logits) {
  int unsound = 0;
  for (const float logit : logits) unsound += std::abs(logit) <= std::numeric_limits<float>::max() ? 0 : 1;
  if (unsound > 0) fail_not_a_number();
}

Sampler::Sampler(const Sampling& sampling, const GenerationDefaults& defaults, const Config& config,
                 std::vector<int32_t> banned)
    : temperature_(sampling.temperature.value_or(defaults.temperature)),
      top_k_(sampling.top_k.value_or(defaults.top_k)),
      top_p_(sampling.top_p.value_or(defaults.top_p)),
      min_p_(sampling.min_p.value_or(defaults.min_p)),
      repeat_penalty_(sampling.repeat_penalty.value_or(defaults.repeat_penalty)),
      repeat_window_(sampling.repeat_window),
      presence_penalty_(sampling.presence_penalty),
      frequency_penalty_(sampling.frequency_penalty),
      logit_cap_(config.logit_cap),
      vocabulary_size_(config.vocabulary_size),
      banned_(std::move(banned)),
      offsets_(sampling.logit_bias),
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
  require(std::abs(presence_penalty_) <= 100, "the presence penalty must be between -100 and 100");
  require(std::abs(frequency_penalty_) <= 100, "the frequency penalty must be between -100 and 100");
  for (const auto& [id, bias] : offsets_) {
    require(id >= 0 && id < vocabulary_size_, "a logit bias names a token that this model does not have");
    require(std::abs(bias) <= 1000, "a logit bias must be between -1000 and 1000");
  }

  std::ranges::sort(banned_);
  if (temperature_ == 0) top_k_ = 1;
  if (repeat_penalty_ == 1) repeat_window_ = 0;
  const bool needs_all = top_k_ == 0 || repeat_penalty_ < 1;  // A reward can lift any token.
  const int64_t listed = int64_t{top_k_} + repeat_window_ + std::ssize(banned_);
  candidate_count_ =
      needs_all ? config.vocabulary_size : static_cast<int>(std::min<int64_t>(listed, config.vocabulary_size));
}

uint64_t Sampler::bytes() const {
  constexpr uint64_t kBytesPerBias = 64;
  const bool moves_tokens = has_offsets() || presence_penalty_ != 0 || frequency_penalty_ != 0;
  return sizeof(Candidate) * candidate_count_ * (moves_tokens ? 2 : 1) + kBytesPerBias * offsets_.size() +
         (moves_tokens ? vocabulary_size_ / 8 : 0);
}

Ranking Sampler::ranking(const Allowed& allowed) {
  banned_now_ = allowed.banned;
  const size_t count = std::min<size_t>(candidate_count_ + banned_now_.size(), vocabulary_size_);
  candidates_.resize(count);
  if (!has_offsets()) return {.best = candidates_, .allowed = allowed.bits};

  // A token with an offset takes no other token's place in the list.
  unmoved_.assign(allowed.bits.begin(), allowed.bits.end());
  unmoved_.resize(divide_up(vocabulary_size_, 64), allowed.bits.empty() ? ~uint64_t{0} : 0);
  for (const auto& [id, offset] : offsets_) {
    const uint64_t bit = uint64_t{1} << id % 64;
    if ((unmoved_[id / 64] & bit) != 0) candidates_.push_back({id});
    unmoved_[id / 64] &= ~bit;
  }
  const std::span all(candidates_);
  return {.best = all.first(count), .allowed = unmoved_, .named = all.subspan(count)};
}

int32_t Sampler::pick(const Ranking& ranking, std::span<const int32_t> history) {
  candidates_.erase(candidates_.begin() + std::ssize(ranking.best), candidates_.end() - std::ssize(ranking.named));
  if (!std::ranges::all_of(candidates_, [](const Candidate& candidate) { return std::isfinite(candidate.logit); })) {
    fail_not_a_number();
  }
  adjust_logits(history);
  const int32_t id = draw();
  if (presence_penalty_ != 0 || frequency_penalty_ != 0) {
    offsets_[id] -= frequency_penalty_ + (picked_.insert(id).second ? presence_penalty_ : 0);
  }
  return id;
}

int32_t Sampler::draw() {
  if (top_k_ > 0) {  // This also puts them in an order that no back end has a say in.
    const auto end = candidates_.begin() + std::min<ptrdiff_t>(top_k_, std::ssize(candidates_));
    if (!std::ranges::is_sorted(candidates_, ranks_before)) std::ranges::partial_sort(candidates_, end, ranks_before);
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
  std::erase_if(candidates_, [&](const Candidate& candidate) {
    return std::ranges::binary_search(banned_, candidate.id) || std::ranges::count(banned_now_, candidate.id) > 0;
  });
  if (candidates_.empty()) fail(ErrorKind::model, "the model's generation settings suppress every token");

  recent_.assign(history.end() - std::min<ptrdiff_t>(repeat_window_, std::ssize(history)), history.end());
  std::ranges::sort(recent_);
  for (auto& [id, logit] : candidates_) {
    // Far out the cap rounds different logits to one value, so a greedy choice leaves it off where it can.
    if (top_k_ != 1 || !recent_.empty() || has_offsets()) logit = soft_cap(logit, logit_cap_);
    if (const auto offset = offsets_.find(id); offset != offsets_.end()) logit += offset->second;
    if (std::ranges::binary_search(recent_, id)) logit = logit > 0 ? logit / repeat_penalty_ : logit * repeat_penalty_;
  }
}

// Keeps the fewest likeliest tokens that make up top-p.
void Sampler::keep_nucleus() {
  const double total = total_weight(candidates_);

  // All the tokens under this weight together fall short of what is to be left out, so they need no sorting.
  const double negligible = (1 - top_p_) * total / static_cast<double>(candidates_.size() + 1);
  std::erase_if(candidates_, [&](const Candidate& candidate) { return candidate.logit < negligible; });
  if (!std::ranges::is_sorted(candidates_, ranks_before)) std::ranges::sort(candidates_, ranks_before);

  auto end = candidates_.begin();
  for (double kept = 0; end != candidates_.end() && (kept == 0 || kept < top_p_ * total); ++end) kept += end->logit;
  candidates_.erase(end, candidates_.end());
}

}  // namespace gemlet
