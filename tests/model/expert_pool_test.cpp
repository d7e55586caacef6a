#include "model/expert_pool.h"

#include <gtest/gtest.h>
#include <rapidcheck/gtest.h>

#include <algorithm>
#include <map>
#include <numeric>
#include <random>
#include <set>
#include <utility>

namespace gemlet {
namespace {

constexpr int kLayers = 3;
constexpr int kExperts = 40;

TEST(ExpertCache, EvictsTheLeastUsedThatIsNotPinned) {
  ExpertCache cache(4, 2);
  for (const int expert : {0, 0, 1}) cache.note_use(expert, 0);
  const int first = cache.admit(0).value();
  const int second = cache.admit(1).value();
  EXPECT_EQ(cache.admit(2), second);
  EXPECT_EQ(cache.find(1), std::nullopt);
  cache.set_pinned(second, true);
  EXPECT_EQ(cache.admit(3), first);
  cache.set_pinned(first, true);
  EXPECT_EQ(cache.admit(0), std::nullopt);
}

TEST(ExpertCache, OldUsesFade) {
  ExpertCache cache(3, 2);
  for (int i = 0; i < 3; ++i) cache.note_use(0, 0);
  const int old = cache.admit(0).value();
  cache.age(32);  // Three uses now count for three quarters of one.
  cache.note_use(1, 0);
  cache.admit(1);
  EXPECT_EQ(cache.admit(2), old);
}

// Slots that become usable and whose fills end at random, and which check how they are used.
class FakeSlots : public GuessingSlots {
 public:
  explicit FakeSlots(uint32_t seed, int usable = kLayers * kExperts) : random_(seed), usable_(usable) {}

  void fill(int slot, int layer, int expert) override {
    RC_ASSERT(slot < usable_);
    RC_ASSERT(!filling.contains(slot));
    RC_ASSERT(read.emplace(layer, expert).second);
    filling.insert(slot);
    held[slot] = {layer, expert};
  }
  void guess(int slot, int layer, int expert) override {
    fill(slot, layer, expert);
    ++guesses;
  }
  uint64_t settle(int slot, bool needed) override {
    if (!needed) held[slot] = {-1, -1};
    return 0;
  }
  bool ready(int slot) override {
    if (random_() % 3 == 0) filling.erase(slot);
    return !filling.contains(slot);
  }
  void wait(int slot) override { filling.erase(slot); }
  void discard(int first_slot) override { held.erase(held.lower_bound(first_slot), held.end()); }
  int usable_slots(int allowed) override { return usable_ = std::min<int>(allowed, usable_ + random_() % 8); }

  std::map<int, std::pair<int, int>> held;  // Slots whose memory is committed.
  std::set<int> filling;
  std::set<std::pair<int, int>> read;  // During the current step.
  int guesses = 0;

 private:
  std::mt19937 random_;
  int usable_;
};

std::vector<int32_t> random_choices(int rows, int per_row, std::mt19937& random) {
  std::vector<int32_t> all(kExperts);
  std::iota(all.begin(), all.end(), 0);
  std::vector<int32_t> choices;
  for (int row = 0; row < rows; ++row) std::ranges::sample(all, std::back_inserter(choices), per_row, random);
  return choices;
}

std::vector<StoredExperts> layers() { return std::vector<StoredExperts>(kLayers, {{.count = kExperts}}); }

RC_GTEST_PROP(ExpertPool, DeliversEachExpertOnceFromASlotThatHoldsIt, (uint32_t seed)) {
  std::mt19937 random(seed);
  const int slot_count = *rc::gen::inRange(1, kLayers * kExperts);
  ExpertPool pool(std::make_unique<FakeSlots>(seed, /*usable=*/1), slot_count, layers());
  auto& slots = static_cast<FakeSlots&>(pool.slots());

  for (int step = 0; step < 70; ++step) {
    const int rows = random() % 4 != 0 ? 1 : 1 + static_cast<int>(random() % 20);
    if (random() % 3 == 0) pool.set_capacity(1 + static_cast<int>(random() % slot_count));
    pool.begin_step(rows);
    slots.read.clear();
    std::vector<int32_t> next = random_choices(rows, 4, random);
    for (int layer = 0; layer < kLayers; ++layer) {
      const std::vector<int32_t> choices = std::exchange(next, random_choices(rows, 4, random));
      pool.request(layer, choices, 4);
      if (rows == 1 && layer + 1 < kLayers)
        pool.guess_next_layer(random() % 8 == 0 ? random_choices(1, 4, random) : next);
      if (rows > kMaxDecodeRows && layer + 1 < kLayers && pool.takes_guesses_of_prompts())
        pool.guess_next_layer_of_prompt(random() % 2 == 0 ? random_choices(rows, 4, random) : next);
      if (random() % 50 == 0) {
        for (auto batches = random() % 9; batches > 0; --batches) pool.next();
        pool.abandon();
        RC_ASSERT(slots.filling.empty());
        break;
      }
      std::vector<int> delivered;
      for (auto batch = pool.next(); !batch.empty(); batch = pool.next()) {
        for (const auto& [expert, slot] : batch) {
          RC_ASSERT(!slots.filling.contains(slot));
          RC_ASSERT(slots.held.at(slot) == std::pair(layer, expert));
          delivered.push_back(expert);
        }
        RC_ASSERT(std::ssize(slots.held) <= pool.capacity());
      }
      if (rows <= kMaxDecodeRows) std::ranges::sort(delivered);
      const std::set<int> expected(choices.begin(), choices.end());
      RC_ASSERT(delivered == std::vector(expected.begin(), expected.end()));
    }
  }
}

TEST(ExpertPool, ReadsGuessesOnlyAtRanksThatProveRight) {
  ExpertPool pool(std::make_unique<FakeSlots>(1), 8, layers());
  auto& slots = static_cast<FakeSlots&>(pool.slots());
  for (int step = 0; step < 100; ++step) {
    slots.read.clear();
    slots.guesses = 0;
    pool.begin_step(1);
    const int32_t first = step % 20;
    for (int layer = 0; layer < 2; ++layer) {
      pool.request(layer, std::array{first, first + 20}, 2);
      if (layer == 0) pool.guess_next_layer(std::array{first, (first + 10) % 20});
      while (!pool.next().empty()) {
      }
    }
    if (step == 0 || step == 99) {
      EXPECT_EQ(slots.guesses, step == 0 ? 0 : 1);
    }
  }
}

TEST(ExpertPool, ReadsAPromptsGuessesOnlyIfTheyProveRight) {
  for (const bool right : {false, true}) {
    ExpertPool pool(std::make_unique<FakeSlots>(1), 32, layers());
    auto& slots = static_cast<FakeSlots&>(pool.slots());
    std::vector<int32_t> choices(kExperts / 2);
    std::vector<int32_t> likely(kExperts / 2);
    std::iota(choices.begin(), choices.end(), 0);
    std::iota(likely.begin(), likely.end(), right ? 0 : kExperts / 2);
    for (int layer = 0; layer < 10 * kLayers; ++layer) {
      slots.read.clear();
      pool.request(layer % kLayers, choices, 1);
      if (layer % kLayers + 1 < kLayers) pool.guess_next_layer_of_prompt(likely);
      while (!pool.next().empty()) {
      }
    }
    EXPECT_EQ(slots.guesses > 0, right);
  }
}

TEST(ExpertPool, APromptLeavesWhatItsLastTokensUsed) {
  ExpertPool pool(std::make_unique<FakeSlots>(1), 24, layers());
  const auto run = [&](const std::vector<int32_t>& choices) {
    pool.begin_step(static_cast<int>(choices.size()));
    for (int layer = 0; layer < kLayers; ++layer) {
      static_cast<FakeSlots&>(pool.slots()).read.clear();
      pool.request(layer, choices, 1);
      while (!pool.next().empty()) {
      }
    }
  };
  std::vector<int32_t> prompt(kExperts);
  std::iota(prompt.begin(), prompt.end(), 0);
  prompt.insert(prompt.end(), 10, 5);
  run(prompt);
  EXPECT_EQ(pool.counts().misses, kLayers * kExperts);
  run({5});
  EXPECT_EQ(pool.counts().hits, kLayers);
}

}  // namespace
}  // namespace gemlet
