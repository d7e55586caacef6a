// The scheduler without a model: a step only advances its sequences, and each answer is the same token again and again.
#include "engine/scheduler.h"

#include <gmock/gmock.h>
#include <gtest/gtest.h>

#include <numeric>
#include <random>

#include "engine/bare_pool.h"
#include "gemlet/limits.h"

namespace gemlet {
namespace {

using ::testing::ElementsAre;
using ::testing::IsEmpty;

constexpr int kHeadDim = 4096;  // A block then has 1 MiB, and is a slab by itself on any system.

// Blocks are all that takes memory, and snapshots all that can be reclaimed.
class BlockMemory : public StepMemory {
 public:
  BlockMemory(BarePool& bare, PrefixIndex& prefixes) : bare_(bare), prefixes_(prefixes) {}

  bool make_way(uint64_t /*running_bytes*/) override { return false; }
  uint64_t room() const override { return bare_.ledger->figures().available() + bare_.pool.bytes(); }
  void check_limit(const Sequence& /*sequence*/, uint64_t bytes) const override {
    if (bytes > bare_.ledger->figures().capacity) throw TooLargeError("too large");
  }
  bool reclaim(uint64_t bytes, BlockCounts wanted) override {
    return bare_.pool.trim(bytes, wanted) || prefixes_.evict(/*latest_too=*/true);
  }
  bool reserve_step(int /*rows*/) override { return true; }
  std::optional<EncoderWork> reserve_encoder(Sequence& /*sequence*/, int /*rows*/) override { return EncoderWork{{0}}; }
  void use_rest(uint64_t /*lacking*/) override {}

 private:
  BarePool& bare_;
  PrefixIndex& prefixes_;
};

class Bench {
 public:
  Bench(int blocks, const Scheduler::Limits& limits)
      : bare(blocks * kMiB, kHeadDim), scheduler(limits, bare.pool, prefixes_, memory_) {}

  // `shared` tokens that all prompts have, and then `own` of its own.
  Sequence& add(int shared, int own, int limit, std::vector<MediaRun> media = {}) {
    TokenIds ids(shared + own);
    std::iota(ids.begin(), ids.end(), 0);
    std::fill(ids.begin() + shared, ids.end(), 1'000'000 + static_cast<int32_t>(sequences_.size()));
    Sequence& sequence = sequences_.emplace_back(EncodedPrompt{ids, std::move(media)}, limit);
    scheduler.add(sequence);
    return sequence;
  }

  StepPlan step(int drafts = 0) {
    StepPlan plan = scheduler.plan(drafts);
    plan.copies.clear();
    most_bytes = std::max(most_bytes, bare.pool.used_bytes());
    for (const Feed& feed : plan.prompts) {
      feed.sequence->advance(feed.rows);
      prompt_rows += feed.rows;
    }
    for (const Feed& feed : plan.decodes) {
      feed.sequence->advance(1);
      feed.sequence->append(7);
      if (feed.sequence->generated() == feed.sequence->limit)
        plan.endings.push_back({feed.sequence, FinishReason::length});
    }
    scheduler.advance(plan, /*seconds=*/1000);
    for (const Ending& ending : plan.endings) {
      scheduler.remove(*ending.sequence);
      (ending.error ? failed : ended).push_back(ending.sequence);
    }
    return plan;
  }

  void run() {
    for (int steps = 0; ended.size() + failed.size() < sequences_.size(); ++steps) {
      ASSERT_LT(steps, 20'000);
      step();
    }
  }

  BarePool bare;

 private:
  std::shared_ptr<MemoryLedger> host_ = MemoryLedger::make(kGiB, 0);
  PrefixIndex prefixes_{*host_, 100};
  BlockMemory memory_{bare, prefixes_};
  std::list<Sequence> sequences_;

 public:
  Scheduler scheduler;
  std::vector<Sequence*> ended;
  std::vector<Sequence*> failed;
  int prompt_rows = 0;
  uint64_t most_bytes = 0;
};

std::vector<int> rows_of(const std::vector<Feed>& feeds) {
  std::vector<int> rows(feeds.size());
  std::ranges::transform(feeds, rows.begin(), &Feed::rows);
  return rows;
}

TEST(Scheduler, APromptAloneGoesInWholeChunksAndLeavesItsLastTokenForDecoding) {
  Bench bench(20, {.chunk = 256});
  bench.add(0, 600, 5);
  for (const int rows : {256, 256, 87}) EXPECT_THAT(rows_of(bench.step().prompts), ElementsAre(rows));
  EXPECT_THAT(rows_of(bench.step().decodes), ElementsAre(1));
}

TEST(Scheduler, AStepMixesDecodingWithShortChunksAndShortPromptsGoFirst) {
  Bench bench(60, {.parallel = 4, .chunk = 256});
  bench.add(0, 1, 100);
  bench.step();
  bench.add(0, 2000, 5);
  bench.add(0, 11, 5);
  const StepPlan plan = bench.step();
  EXPECT_THAT(rows_of(plan.decodes), ElementsAre(1));
  EXPECT_THAT(rows_of(plan.prompts), ElementsAre(53, 10));
}

TEST(Scheduler, EightPromptsWithOneBeginningReadItOnceAndStoreItOnce) {
  for (const bool keeps_prompts : {false, true}) {
    Bench bench(200, {.parallel = 8, .chunk = 256, .keeps_prompts = keeps_prompts});
    for (int i = 0; i < 8; ++i) bench.add(6000, 11, 20);
    bench.run();
    EXPECT_EQ(bench.prompt_rows, 6000 + 8 * 10);
    EXPECT_LT(bench.most_bytes, 2 * 6000 / kKvBlockTokens * kMiB);  // With the windows of all snapshots.
    EXPECT_THAT(bench.failed, IsEmpty());
  }
}

TEST(Scheduler, FollowersGoOnWhenTheirLeaderLeaves) {
  Bench bench(60, {.parallel = 3, .chunk = 256});
  Sequence& leader = bench.add(1000, 5, 5);
  bench.add(1000, 5, 5);
  bench.add(1000, 5, 5);
  bench.step();
  bench.scheduler.remove(leader);
  bench.ended.push_back(&leader);
  bench.run();
  EXPECT_EQ(bench.prompt_rows, 1000 + 2 * 4);
}

TEST(Scheduler, TheYoungestIsPreemptedAndAllEndInOrder) {
  Bench bench(24, {.parallel = 3, .chunk = 256});
  const std::vector all = {&bench.add(0, 10, 900), &bench.add(0, 10, 900), &bench.add(0, 10, 900)};
  bench.run();
  EXPECT_EQ(bench.ended, all);
  EXPECT_GT(bench.prompt_rows, 3 * 9);
}

TEST(Scheduler, WhatCouldNeverFitFailsAndHoldsUpNoOther) {
  Bench bench(8, {.parallel = 2, .chunk = 256});
  Sequence& too_long = bench.add(0, 2000, 5);
  Sequence& too_talkative = bench.add(0, 10, 2000);
  Sequence& modest = bench.add(0, 10, 5);
  bench.run();
  EXPECT_THAT(bench.failed, ElementsAre(&too_long, &too_talkative));
  EXPECT_THAT(bench.ended, ElementsAre(&modest));
}

TEST(Scheduler, ASequenceWaitsForMemoryThatOthersHold) {
  Bench bench(8, {.chunk = 256});
  Reservation held(*bench.bare.ledger, MemoryLedger::Use::model);
  held.resize(6 * kMiB);
  Sequence& waiting = bench.add(0, 200, 5);
  const StepPlan plan = bench.step();
  EXPECT_TRUE(plan.is_short_of_memory && !plan.has_step());
  held.resize(0);
  bench.run();
  EXPECT_THAT(bench.ended, ElementsAre(&waiting));
}

TEST(Scheduler, OneWhoseReaderIsBehindGivesUpItsPlaceAndItsMemory) {
  Bench bench(9, {.chunk = 256});
  Sequence& slow = bench.add(0, 250, 5);
  bench.step();
  slow.backlog = Sequence::kMostBacklog;
  Sequence& next = bench.add(0, 250, 2);
  for (int i = 0; i < 10; ++i) bench.step();
  EXPECT_THAT(bench.ended, ElementsAre(&next));
  slow.backlog = 0;
  bench.run();
  EXPECT_THAT(bench.ended, ElementsAre(&next, &slow));
}

TEST(Scheduler, DraftsShareTheRowsThatAreLeft) {
  Bench bench(20, {.parallel = 3, .chunk = 256, .drafted_rows = 8});
  for (const int limit : {50, 2, 50}) bench.add(0, 1, limit);
  EXPECT_THAT(rows_of(bench.step(7).decodes), ElementsAre(3, 2, 3));
}

TEST(Scheduler, OthersDecodeDuringAnErrandAndAPictureIsReadWhole) {
  Bench bench(20, {.parallel = 3, .chunk = 64});
  bench.add(0, 1, 50);
  Sequence& seeing = bench.add(0, 120, 5, {{.slots = {2, 100}, .two_way = true}});
  bench.add(0, 120, 5, {{.slots = {2, 100}, .content = {1, 1}}});
  StepPlan first = bench.step();
  ASSERT_EQ(first.errands.size(), 1);
  const StepPlan during = bench.step();
  EXPECT_TRUE(during.errands.empty() && during.prompts.empty() && during.decodes.size() == 1);

  seeing.soft_tokens[0] = std::make_shared<std::vector<float>>();
  bench.scheduler.come_back(std::move(first.errands[0]));
  EXPECT_THAT(rows_of(bench.step().prompts), ElementsAre(2));
  EXPECT_THAT(rows_of(bench.step().prompts), ElementsAre(100));
  EXPECT_EQ(seeing.soft_tokens[0], nullptr);
}

TEST(Scheduler, AnyCrowdEndsWithinItsMemory) {
  for (uint32_t seed = 0; seed < 20; ++seed) {
    std::mt19937 random(seed);
    const auto up_to = [&](int most) { return 1 + static_cast<int>(random() % most); };
    Bench bench(14 + up_to(20),
                {.parallel = up_to(6), .chunk = up_to(300), .drafted_rows = 8, .keeps_prompts = seed % 4 > 0});
    for (int i = 0; i < 10; ++i) {
      bench.add(up_to(300) - 1, up_to(200), up_to(200) - 1);
      for (int steps = up_to(20); steps > 0; --steps) bench.step(up_to(4) - 1);
    }
    ASSERT_NO_FATAL_FAILURE(bench.run()) << seed;
    EXPECT_THAT(bench.failed, IsEmpty()) << seed;
  }
}

}  // namespace
}  // namespace gemlet
