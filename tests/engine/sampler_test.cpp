#include "engine/sampling/sampler.h"

#include <gtest/gtest.h>
#include <rapidcheck/gtest.h>

#include <cmath>
#include <numeric>

#include "support/errors.h"

namespace gemlet {
namespace {

using ::testing::DoubleNear;
using ::testing::Pointwise;

Sampler sampler_for(const std::vector<float>& logits, Sampling sampling, std::vector<int32_t> banned = {},
                    float cap = 0) {
  sampling.seed = sampling.seed.value_or(1);
  return {sampling,
          {.top_k = 0, .top_p = 1},
          {.vocabulary_size = static_cast<int>(logits.size()), .logit_cap = cap},
          std::move(banned)};
}

int32_t pick(Sampler& sampler, const std::vector<float>& logits, const std::vector<int32_t>& history = {},
             const Allowed& allowed = {}) {
  Ranking ranking = sampler.ranking(allowed);
  rank_row(logits, ranking);
  return sampler.pick(ranking, history);
}

// Requires that tokens come in proportion to `weights`, and those of weight 0 never.
void expect_shares(Sampler sampler, const std::vector<float>& logits, std::vector<double> weights,
                   const std::vector<int32_t>& history = {}) {
  constexpr int kDraws = 20000;
  std::vector<double> shares(logits.size());
  for (int i = 0; i < kDraws; ++i) shares[pick(sampler, logits, history)] += 1.0 / kDraws;
  const double total = std::accumulate(weights.begin(), weights.end(), 0.0);
  for (size_t id = 0; id < weights.size(); ++id) {
    EXPECT_EQ(weights[id] == 0, shares[id] == 0) << id;
    weights[id] /= total;
  }
  EXPECT_THAT(shares, Pointwise(DoubleNear(0.012), weights));  // Over three standard deviations.
}

const std::vector<float> kLogits = {std::log(0.1F), std::log(0.4F), std::log(0.2F), std::log(0.3F)};

TEST(Sampler, FollowsTheDistributionThatItsSettingsDefine) {
  const auto expect = [](const Sampling& sampling, std::vector<double> weights) {
    expect_shares(sampler_for(kLogits, sampling), kLogits, std::move(weights));
  };
  expect({}, {1, 4, 2, 3});
  expect({.temperature = 0.5F}, {1, 16, 4, 9});
  expect({.temperature = 0}, {0, 1, 0, 0});
  expect({.temperature = 1e-30F}, {0, 1, 0, 0});
  expect({.top_k = 3}, {0, 4, 2, 3});
  expect({.top_p = 0.69F}, {0, 4, 0, 3});
  expect({.top_p = 0.71F}, {0, 4, 2, 3});
  expect({.top_p = 0}, {0, 1, 0, 0});
  expect({.top_k = 2, .top_p = 0.55F}, {0, 1, 0, 0});  // Of the two that top-k leaves, the first has 57%.
  expect({.min_p = 0.6F}, {0, 4, 0, 3});
}

TEST(Sampler, CapsLogitsBeforeAnythingElse) {
  const std::vector<float> logits = {60, 90};
  expect_shares(sampler_for(logits, {}, {}, 30), logits,
                {std::exp(30 * std::tanh(2.0)), std::exp(30 * std::tanh(3.0))});
}

TEST(Sampler, PenalisesEachRecentTokenOnce) {
  const std::vector<float> logits = {2, -1, 1, 0};
  expect_shares(sampler_for(logits, {.repeat_penalty = 2, .repeat_window = 3}), logits,
                {std::exp(1.0), std::exp(-2.0), std::exp(1.0), 1}, {2, 0, 1, 0});
}

TEST(Sampler, NeverPicksAMediaMarkerEvenIfItIsTheLikeliest) {
  expect_shares(sampler_for(kLogits, {.temperature = 0}, {1}), kLogits, {0, 0, 0, 1});
  expect_shares(sampler_for(kLogits, {.top_k = 2}, {3, 1}), kLogits, {1, 0, 2, 0});
}

TEST(Sampler, ReportsLogitsThatAreNotNumbersAndGoesOn) {
  Sampler sampler = sampler_for(kLogits, {.temperature = 0});
  for (const float bad : {NAN, INFINITY}) {
    EXPECT_THAT([&] { pick(sampler, {0, 1, bad, 2}); }, FailsWith(ErrorKind::numeric, "not a number"));
  }
  EXPECT_EQ(pick(sampler, kLogits), 1);
}

TEST(Sampler, RefusesSettingsOutOfRange) {
  for (const Sampling& sampling : std::vector<Sampling>{{.temperature = -1},
                                                        {.temperature = NAN},
                                                        {.top_k = -1},
                                                        {.top_p = 1.5F},
                                                        {.min_p = -0.1F},
                                                        {.repeat_penalty = 0},
                                                        {.repeat_window = -1}}) {
    EXPECT_THAT([&] { sampler_for(kLogits, sampling); }, FailsWith(ErrorKind::usage, "must be"));
  }
}

RC_GTEST_PROP(Sampler, AShortListFindsTheBestTokenAfterAnyPenalty, (uint32_t seed)) {
  std::mt19937 random(seed);
  std::vector<float> logits(300);
  for (float& logit : logits) logit = std::normal_distribution<float>()(random);
  const float penalty = *rc::gen::element(0.2F, 1.1F, 50.0F);

  // The history and the ban fall on the likeliest, which is the hard case.
  std::vector<int32_t> order(logits.size());
  std::iota(order.begin(), order.end(), 0);
  std::ranges::sort(order, std::greater(), [&](int32_t id) { return logits[id]; });
  const std::vector<int32_t> banned(order.begin(), order.begin() + 3);
  const std::vector<int32_t> history(order.begin() + 3, order.begin() + 3 + *rc::gen::inRange(0, 65));

  std::vector<float> adjusted = logits;
  for (const int32_t id : history) adjusted[id] = logits[id] > 0 ? logits[id] / penalty : logits[id] * penalty;
  for (const int32_t id : banned) adjusted[id] = -INFINITY;
  Sampler sampler = sampler_for(logits, {.temperature = 0, .repeat_penalty = penalty}, banned);
  RC_ASSERT(pick(sampler, logits, history) == std::ranges::max_element(adjusted) - adjusted.begin());
}

RC_GTEST_PROP(Sampler, MasksBiasesAndPenaltiesActAsOnTheWholeRow, (uint32_t seed)) {
  std::mt19937 random(seed);
  std::vector<float> logits(300);
  for (float& logit : logits) logit = 20 * std::normal_distribution<float>()(random);
  const std::vector<uint64_t> bits = {random(), 0, ~uint64_t{0}, uint64_t{random()} << 32};  // 256 on are barred.
  Sampling sampling{.temperature = 0, .presence_penalty = 1.5F, .frequency_penalty = *rc::gen::element(-0.25F, 0.5F)};
  for (int i = 0; i < 20; ++i) sampling.logit_bias[static_cast<int32_t>(random() % 300)] = logits[i];
  Sampler sampler = sampler_for(logits, sampling, {}, 30);

  std::vector<float> counts(logits.size());
  for (int step = 0; step < 30; ++step) {
    std::vector<float> expected(logits.size(), -INFINITY);
    for (int32_t id = 0; id < 256; ++id) {
      if ((bits[id / 64] >> id % 64 & 1) == 0) continue;
      expected[id] = soft_cap(logits[id], 30) + sampling.logit_bias[id] - counts[id] * sampling.frequency_penalty -
                     (counts[id] > 0 ? sampling.presence_penalty : 0);
    }
    const int32_t id = pick(sampler, logits, {}, {bits});
    RC_ASSERT(expected[id] > std::ranges::max(expected) - 1e-4F);
    ++counts[id];
  }
}

TEST(Sampler, ABanForOneStepEndsWithIt) {
  Sampler sampler = sampler_for({3, 2, 1, 0}, {.temperature = 0});
  const std::vector<int32_t> banned = {1, 0};
  EXPECT_EQ(pick(sampler, {3, 2, 1, 0}, {}, {.banned = banned}), 2);
  EXPECT_EQ(pick(sampler, {3, 2, 1, 0}), 0);
}

}  // namespace
}  // namespace gemlet
