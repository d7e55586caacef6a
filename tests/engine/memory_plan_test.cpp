#include "engine/memory/memory_plan.h"

#include <gtest/gtest.h>
#include <rapidcheck/gtest.h>

#include "backend/cpu/cpu_backend.h"
#include "engine/memory/ledgers.h"
#include "support/errors.h"
#include "support/random_model.h"

namespace gemlet {
namespace {

class Plan : public ::testing::Test {
 protected:
  MemoryPlan plan(const Options& options) const {
    static const RandomModel model;
    return {model.checkpoint, *backend, options, find_budget(backend->traits(), options)};
  }

  static uint64_t total(const MemoryPlan& plan) {
    uint64_t bytes = 0;
    for (const NamedBytes& item : plan.items()) bytes += item.bytes;
    return bytes;
  }

  std::unique_ptr<Backend> backend = make_cpu_backend("auto", 2);
};

TEST_F(Plan, WhenEverythingFitsNothingStreams) {
  const MemoryPlan roomy = plan({.memory = kGiB});
  EXPECT_FALSE(roomy.streams());
  EXPECT_EQ(roomy.context(), 8192);

  EXPECT_FALSE(plan({.memory = total(roomy)}).streams());
  EXPECT_TRUE(plan({.memory = total(roomy) - 1}).streams());
}

TEST_F(Plan, TheContextIsTheLongestThatFits) {
  const uint64_t budget = total(plan({.memory = kGiB, .context = 5000, .expert_slots = 16}));
  EXPECT_EQ(plan({.memory = budget}).context(), 5000);
  EXPECT_LT(plan({.memory = budget - 1}).context(), 5000);
}

TEST_F(Plan, ARefusalNamesTheSmallestBudgetThatWorks) {
  const MemoryPlan refused = plan({.memory = kMiB});
  const uint64_t minimum = refused.minimum_bytes();
  EXPECT_THAT(refused.refusal(), ::testing::HasSubstr("--memory " + std::to_string(minimum / kMiB) + "M"));
  EXPECT_EQ(plan({.memory = minimum}).refusal(), "");
  EXPECT_NE(plan({.memory = minimum - kMiB}).refusal(), "");
}

TEST_F(Plan, SlotsGetWhatTheCacheAndTheStepDoNotNeed) {
  const uint64_t budget = total(plan({.memory = kGiB, .context = 8192, .prefill_chunk = 16, .expert_slots = 20}));
  const MemoryPlan tight = plan({.memory = budget, .context = 8192, .prefill_chunk = 16});
  EXPECT_EQ(tight.expert_slots(8192, 16), 20);
  EXPECT_GT(tight.expert_slots(8192, 1), 20);
  EXPECT_GT(tight.expert_slots(7000, 16), 20);
  EXPECT_EQ(tight.expert_slots(0, 1), 5 * 12);
}

TEST_F(Plan, RefusesOptionsThatMakeNoSense) {
  EXPECT_THAT([&] { plan({.context = 9000}); }, FailsWith(ErrorKind::usage, "9000", "8192"));
  EXPECT_THAT([&] { plan({.expert_slots = -1}); }, FailsWith(ErrorKind::usage, "--expert-slots"));
}

RC_GTEST_FIXTURE_PROP(Plan, FitsItsBudgetOrRefuses, ()) {
  const auto or_default = [](int most) {
    return *rc::gen::oneOf(rc::gen::just(0), rc::gen::resize(100, rc::gen::inRange(1, most)));
  };
  const Options options{.memory = 30 * kMiB + or_default(20000) * kKiB,
                        .context = or_default(8192),
                        .prefill_chunk = or_default(4000),
                        .expert_slots = or_default(100)};
  const MemoryPlan planned = plan(options);
  if (options.memory >= planned.minimum_bytes()) RC_ASSERT(planned.refusal().empty());
  RC_ASSERT(planned.refusal().empty() == (total(planned) <= options.memory));
  if (options.context > 0) RC_ASSERT(planned.context() == options.context);
}

}  // namespace
}  // namespace gemlet
