// Which models are in memory when, over stand-ins that book a ledger as engines do.
#include "server/model_pool.h"

#include <gtest/gtest.h>

#include <future>
#include <random>

#include "gemlet/limits.h"
#include "server/api_error.h"
#include "server/durations.h"
#include "server/model_lease.h"

namespace gemlet::server {
namespace {

using namespace std::literals;

class ModelPoolTest : public ::testing::Test {
 protected:
  static constexpr uint64_t kCapacity = 100;
  static constexpr uint64_t kRunningBytes = 10;

  // The models are named "0", "1" and so on.
  ModelPool& offer(std::initializer_list<uint64_t> sizes) {
    Catalog catalog;
    catalog.memory = ledger_;
    for (const uint64_t size : sizes) {
      const size_t index = catalog.sources.size();
      catalog.names.push_back({std::to_string(index), index});
      ModelSource& source = catalog.sources.emplace_back();
      source.report = {
          .device = "cpu", .budget_bytes = kCapacity, .loaded_bytes = size, .peak_bytes = size + kRunningBytes};
      source.open = [this, size, index] {
        const auto weights = std::make_shared<Reservation>(*ledger_, MemoryLedger::Use::fixed);
        weights->resize(size);
        EXPECT_LE(ledger_->figures().fixed + kRunningBytes, kCapacity);
        ++loads_;
        return Model{.context = static_cast<int>(index), .check_files = [weights] {}};
      };
    }
    return pool_.emplace(std::move(catalog), settings_);
  }

  std::unique_ptr<ModelLease> lease(int model, const MemoryAccount& account = {}, StopCheck should_stop = {}) {
    auto made = std::make_unique<ModelLease>(*pool_, Purpose::any, account, std::move(should_stop));
    made->choose(std::to_string(model));
    EXPECT_EQ(made->acquire().context, model);
    return made;
  }

  // Returns once the request has had to wait.
  std::future<std::unique_ptr<ModelLease>> queue_for(int model, const MemoryAccount& account = {}) {
    const auto looks = std::make_shared<std::atomic<int>>();
    auto result = std::async(std::launch::async, [=, this] {
      return lease(model, account, [=, this] { return ++*looks > 0 && is_cancelled_; });
    });
    while (*looks < 2 && result.wait_for(1ms) != std::future_status::ready) continue;
    return result;
  }

  std::string loaded() const {
    std::string names;
    for (const ModelName& name : pool_->catalog().names) names += pool_->expiry(name.source) ? name.name : "";
    return names;
  }

  std::shared_ptr<MemoryLedger> ledger_ = MemoryLedger::make(kCapacity, /*share=*/4);
  ServerSettings settings_;
  std::atomic<int> loads_ = 0;
  std::atomic<bool> is_cancelled_ = false;
  std::optional<ModelPool> pool_;
};

TEST_F(ModelPoolTest, TheIdleModelThatWasUsedLongestAgoGivesWay) {
  offer({40, 40, 40});
  for (const int model : {0, 1, 0, 2}) lease(model);
  EXPECT_EQ(loaded(), "02");
  const auto busy = lease(0);
  lease(2);
  lease(1);
  EXPECT_EQ(loaded(), "01");
}

TEST_F(ModelPoolTest, ABusyModelTakesNoMoreRequestsWhileAnotherWaitsAndThoseThatWaitStartTogether) {
  offer({60, 60});
  auto running = lease(0);
  auto first = queue_for(1), late = queue_for(0), second = queue_for(1);
  running.reset();
  {
    const auto one = first.get(), other = second.get();
    EXPECT_EQ(loaded(), "1");
  }
  late.get();
  EXPECT_EQ(loads_, 3);
}

TEST_F(ModelPoolTest, ARequestThatStopsWaitingLeavesTheBusyModelOpen) {
  offer({60, 60});
  const auto running = lease(0);
  auto waiting = queue_for(1);
  is_cancelled_ = true;
  EXPECT_THROW(waiting.get(), Error);
  lease(0);
  EXPECT_EQ(loads_, 1);
}

TEST_F(ModelPoolTest, ABusyModelThatIsToldToLeaveDoesSoOnceItIsIdleUnlessItIsWantedAgain) {
  offer({60});
  for (const bool is_wanted_again : {true, false}) {
    auto running = lease(0);
    ModelLease(*pool_, Purpose::any, {}, {}).keep_alive_for(0ms);
    EXPECT_EQ(loaded(), "0");
    if (is_wanted_again) lease(0);
    running.reset();
    EXPECT_EQ(loaded(), is_wanted_again ? "0" : "");
  }
}

TEST_F(ModelPoolTest, ARequestCanHaveTheMemoryToItself) {
  offer({20, 20});
  lease(1);
  auto large = lease(0);
  EXPECT_TRUE(large->acquire_alone());
  auto waiting = queue_for(1);
  EXPECT_EQ(loaded(), "0");
  EXPECT_FALSE(large->acquire_alone());
  large.reset();
  waiting.get();
  EXPECT_EQ(loaded(), "01");
}

TEST_F(ModelPoolTest, OneThatWaitsWithTheMemoryThatARunningRequestNeedsIsSentAway) {
  settings_.deadlock_time = 1ms;
  offer({60, 60});
  const auto running = lease(0);
  const MemoryAccount account = ledger_->open_account();
  Reservation held(account, "a picture");
  held.resize(30);
  try {
    lease(1, account);
    ADD_FAILURE();
  } catch (const ApiError& error) {
    EXPECT_EQ(error.status, 429);
  }
}

TEST_F(ModelPoolTest, OneThatLeavesNoRoomForItsModelIsRefusedForGood) {
  offer({60});
  const MemoryAccount account = ledger_->open_account();
  Reservation held(account, "a film");
  held.resize(50);
  EXPECT_THROW(lease(0, account), TooLargeError);
  EXPECT_EQ(loads_, 0);
}

TEST_F(ModelPoolTest, AnyMixOfRequestsEndsWithinTheBudget) {
  offer({20, 30, 50, 90});
  std::vector<std::future<void>> clients;
  for (unsigned seed = 0; seed < 6; ++seed) {
    clients.push_back(std::async(std::launch::async, [this, seed] {
      std::mt19937 random(seed);
      for (int turn = 0; turn < 60; ++turn) {
        const auto model = static_cast<int>(random() % 4);
        const auto used = lease(model);
        if (random() % 8 == 0) used->acquire_alone();
        if (random() % 4 == 0) used->keep_alive_for(Duration(random() % 2));
        std::this_thread::yield();
        EXPECT_TRUE(pool_->expiry(model));
      }
    }));
  }
  for (auto& client : clients) client.get();
}

TEST(KeepAlive, TakesSecondsAndTimesWithUnits) {
  EXPECT_EQ(parse_keep_alive("1h2m3.5s"), 3'723'500ms);
  EXPECT_EQ(parse_keep_alive("1e3"), 1000s);
  EXPECT_EQ(parse_keep_alive("1ns"), 1ms);
  EXPECT_EQ(parse_keep_alive("-0s"), 0ms);
  for (const char* text : {"-1", "-5m", "1e999"}) EXPECT_EQ(parse_keep_alive(text), kForever) << text;
  for (const char* text : {"", "-", ".", "m", "1d", "1m5", "1 m", "inf", "--1"})
    EXPECT_FALSE(parse_keep_alive(text)) << text;
}

}  // namespace
}  // namespace gemlet::server
