#include <gtest/gtest.h>

#include <algorithm>
#include <array>
#include <atomic>
#include <functional>
#include <future>
#include <random>
#include <thread>
#include <vector>

#include "base/memory_meter.h"
#include "base/numbers.h"
#include "gemlet/limits.h"
#include "gemlet/memory.h"
#include "support/errors.h"

namespace gemlet {
namespace {

using Use = MemoryLedger::Use;

class LedgerTest : public ::testing::Test {
 protected:
  static constexpr uint64_t kCapacity = 100 * kMiB;
  static constexpr uint64_t kShare = 20 * kMiB;

  // Of a new account.
  Reservation request(uint64_t bytes = 0) {
    Reservation memory(ledger_->open_account(), "this test");
    EXPECT_TRUE(memory.ask(bytes));
    return memory;
  }

  std::shared_ptr<MemoryLedger> ledger_ = MemoryLedger::make(kCapacity, kShare, "--budget");
};

TEST_F(LedgerTest, BooksEachUseAndGetsItBack) {
  {
    Reservation fixed(*ledger_, Use::fixed), model(*ledger_, Use::model);
    fixed.resize(10 * kMiB);
    EXPECT_TRUE(model.try_resize(30 * kMiB));
    Reservation first = request(kMiB), second = request(2 * kMiB);
    first = std::move(second);
    const MemoryLedger::Figures now = ledger_->figures();
    EXPECT_EQ(std::tuple(now.fixed, now.model, now.requests), std::tuple(10 * kMiB, 30 * kMiB, 2 * kMiB));
    EXPECT_EQ(now.request_limit(), 70 * kMiB);
  }
  const MemoryLedger::Figures now = ledger_->figures();
  EXPECT_EQ(now.fixed + now.model + now.requests, 0);
}

TEST_F(LedgerTest, WhatCouldNeverFitIsRefusedAtOnce) {
  const MemoryAccount account = ledger_->open_account();
  Reservation body(account, "the body"), picture(account, "the picture");
  body.resize(50 * kMiB);
  EXPECT_THAT([&] { picture.resize(31 * kMiB); }, FailsWith(ErrorKind::memory, "the picture", "other 50", "--budget"));
  EXPECT_THROW(picture.ask(UINT64_MAX), TooLargeError);
  EXPECT_EQ(ledger_->figures().waiting, 0);
  EXPECT_TRUE(picture.ask(30 * kMiB));
}

TEST_F(LedgerTest, OnlyOneIsLargeAndTheNextKeepsItsPlace) {
  Reservation first = request(30 * kMiB), second = request(), third = request();
  EXPECT_FALSE(second.ask(30 * kMiB));
  EXPECT_FALSE(third.ask(30 * kMiB));
  EXPECT_FALSE(second.ask(31 * kMiB));
  first = {};
  EXPECT_EQ(std::pair(second.bytes(), third.bytes()), std::pair(31 * kMiB, uint64_t{0}));
}

TEST_F(LedgerTest, UploadsLeaveAPartOfTheShareToSmallRequests) {
  Reservation large = request(50 * kMiB), upload = request(15 * kMiB), another = request();
  EXPECT_FALSE(another.ask(kMiB));
  EXPECT_EQ(request(100 * kKiB).bytes(), 100 * kKiB);
}

TEST_F(LedgerTest, OneThatWasLargeForAMomentGivesWayToALargerOne) {
  Reservation upload = request(15 * kMiB), stream = request(kMiB);
  EXPECT_TRUE(upload.ask(60 * kMiB));
}

TEST_F(LedgerTest, AModelIsToldToGiveMemoryBack) {
  Reservation model(*ledger_, Use::model);
  EXPECT_FALSE(model.try_resize(90 * kMiB));
  ASSERT_TRUE(model.try_resize(80 * kMiB));
  int calls = 0;
  const std::shared_ptr<void> watch = ledger_->watch([&] { ++calls; });
  Reservation picture = request();
  EXPECT_FALSE(picture.ask(40 * kMiB));
  EXPECT_EQ(std::pair(calls, ledger_->figures().awaited), std::pair(1, 40 * kMiB));
  EXPECT_TRUE(model.try_resize(60 * kMiB));
  EXPECT_EQ(picture.bytes(), 40 * kMiB);
}

TEST_F(LedgerTest, TryingEndsAnEarlierWaitAndKeepsToTheShare) {
  Reservation model(*ledger_, Use::model);
  EXPECT_FALSE(model.ask(99 * kMiB));
  EXPECT_TRUE(model.try_resize(kMiB));
  EXPECT_EQ(ledger_->figures().waiting, 0);
  Reservation large = request(30 * kMiB);
  EXPECT_FALSE(request().try_resize(30 * kMiB));
}

TEST_F(LedgerTest, AWaitCanBeStopped) {
  Reservation large = request(30 * kMiB), next = request(kMiB);
  EXPECT_THAT([&] { next.resize(30 * kMiB, [] { return true; }); }, FailsWith(ErrorKind::cancelled));
  EXPECT_EQ(std::pair(next.bytes(), ledger_->figures().waiting), std::pair(kMiB, 0));
}

TEST_F(LedgerTest, AWaitEndsWhenItCeasesToBePossible) {
  Reservation large = request(30 * kMiB), next = request(), fixed(*ledger_, Use::fixed);
  const auto load_another_engine = [&] { return !fixed.ask(40 * kMiB); };
  EXPECT_THROW(next.resize(60 * kMiB, load_another_engine), TooLargeError);
}

TEST_F(LedgerTest, AShareIsLoweredOnlyAsRequestsLeaveIt) {
  Reservation large = request(30 * kMiB), small = request(15 * kMiB);
  ledger_->set_share(4 * kMiB);
  EXPECT_TRUE(large.ask(ledger_->figures().request_limit()));
  small = {};
  EXPECT_EQ(ledger_->figures().request_limit(), 96 * kMiB);
}

TEST_F(LedgerTest, AMeterCoversWhatItCountsUpToTheLimit) {
  const MemoryAccount account = ledger_->open_account();
  MemoryMeter meter(account, "this test");
  meter.add(1000);
  {
    MemoryMeter::Part part(&meter, account.limit() - 1000);
    EXPECT_THROW(part.add(1), TooLargeError);
    EXPECT_EQ(account.held(), account.limit());
  }
  EXPECT_THAT(account.held(), ::testing::AllOf(::testing::Ge(1000), ::testing::Lt(64 * kKiB)));
  const Reservation kept = meter.finish();
  EXPECT_EQ(account.held(), 1000);
}

uint64_t any_size(std::mt19937& random) { return random() % (uint64_t{1} << (10 + random() % 17)); }

// Whatever they have asked for, one of the requests is not waiting, so they can all end in turn.
TEST_F(LedgerTest, NoHistoryOverdrawsTheBudgetOrLeavesAllWaiting) {
  struct Client {
    MemoryAccount account;
    std::array<Reservation, 2> parts;
    size_t part = 0;
    uint64_t wanted = 0;

    bool is_waiting() const { return parts[part].bytes() < wanted; }
  };
  for (unsigned seed = 0; seed < 100; ++seed) {
    std::mt19937 random(seed);
    std::vector<Client> clients(2 + seed % 9);
    for (int step = 0; step < 200; ++step) {
      if (random() % 20 == 0) ledger_->set_share(random() % kShare);
      Client& client = clients[random() % clients.size()];
      if (!client.account || random() % 12 == 0) {
        const MemoryAccount account = ledger_->open_account();
        client = {account, {Reservation(account, "a"), Reservation(account, "b")}};
      } else if (!client.is_waiting()) {
        client.part = random() % 2;
        client.wanted = std::min(any_size(random), kCapacity - kShare - client.parts[1 - client.part].bytes());
        client.parts[client.part].ask(client.wanted);
      }
      uint64_t held = 0;
      for (const Client& each : clients) held += each.account.held();
      ASSERT_EQ(ledger_->figures().requests, held) << seed;
      ASSERT_LE(held, kCapacity) << seed;
    }
    while (!clients.empty()) ASSERT_GT(std::erase_if(clients, std::not_fn(&Client::is_waiting)), 0) << seed;
    ledger_->set_share(kShare);
  }
}

TEST_F(LedgerTest, ThreadsThatHoldAndWaitAllFinishBesideAGreedyModel) {
  std::atomic<bool> is_done = false;
  std::thread engine([&] {
    Reservation model(*ledger_, Use::model);
    for (; !is_done; std::this_thread::yield())
      model.try_resize(ledger_->figures().awaited > 0 ? 0 : model.bytes() + 8 * kMiB);
  });
  std::atomic<uint64_t> in_use = 0;
  const auto work = [&](unsigned seed) {
    std::mt19937 random(seed);
    for (int round = 0; round < 50; ++round) {
      const MemoryAccount account = ledger_->open_account();
      std::vector<Reservation> parts;
      for (int part = 0; part < 3; ++part) {
        const uint64_t bytes = std::min(any_size(random), account.limit() - account.held());
        parts.emplace_back(account, "a part").resize(bytes);
        EXPECT_LE(in_use += bytes, kCapacity);
        std::this_thread::yield();
      }
      in_use -= account.held();
    }
  };
  std::vector<std::future<void>> clients;
  for (unsigned seed = 0; seed < 8; ++seed) clients.push_back(std::async(std::launch::async, work, seed));
  for (const std::future<void>& client : clients) client.wait();
  is_done = true;
  engine.join();
  for (std::future<void>& client : clients) client.get();
  const MemoryLedger::Figures now = ledger_->figures();
  EXPECT_EQ(now.requests + now.awaited + now.waiting, 0);
}

}  // namespace
}  // namespace gemlet
