// The controller against a simulated clock, on which a plain step takes 1.
#include "engine/drafting/depth_controller.h"

#include <gtest/gtest.h>

#include <algorithm>
#include <array>
#include <cmath>
#include <random>

namespace gemlet {
namespace {

struct Machine {
  double drafting = 0;  // For each draft.
  double checking = 0;
};
constexpr Machine kMachines[] = {{0, 0.25}, {0.05, 0.25}, {0.08, 0.03}, {0.4, 0.3}};

class Simulation {
 public:
  explicit Simulation(Machine machine, bool insist = false, unsigned seed = 1) : machine_(machine), random_(seed) {
    controller.restart(insist);
  }

  // The speed over so many tokens, with each draft right at these odds. The controller's clock is up to 20% slow.
  double run(int tokens, double odds) {
    double time = 0;
    int done = 0;
    while (done < tokens) {
      DraftRound round{.drafted = controller.depth()};
      while (round.accepted < round.drafted && uniform() < odds) ++round.accepted;
      round.misses = round.accepted < round.drafted ? 1 : 0;
      round.draft_seconds = round.drafted * machine_.drafting;
      round.step_seconds = 1 + round.drafted * machine_.checking;
      time += round.draft_seconds + round.step_seconds;
      round.step_seconds *= 1 + 0.2 * uniform();
      controller.record(round);
      done += 1 + round.accepted;
      drafted += round.drafted;
    }
    return done / time;
  }

  double best_fixed_speed(double odds) const {
    double best = 1;
    for (int depth = 1; depth <= 7; ++depth) {
      const double tokens = (1 - std::pow(odds, depth + 1)) / (1 - odds);
      best = std::max(best, tokens / (1 + depth * (machine_.drafting + machine_.checking)));
    }
    return best;
  }

  DepthController controller;
  int drafted = 0;

 private:
  double uniform() { return std::ldexp(random_(), -32); }

  Machine machine_;
  std::mt19937 random_;
};

TEST(DepthController, LosesLittleToADrafterThatIsAlwaysWrong) {
  for (const Machine machine : kMachines) {
    Simulation simulation(machine, /*insist=*/true);
    EXPECT_GT(simulation.run(128, 0), 0.95);
    const int drafted_at_first = simulation.drafted;
    EXPECT_GT(simulation.run(1000, 0), 0.98);
    EXPECT_GT(simulation.drafted, drafted_at_first);
  }
}

TEST(DepthController, WaitsLongerAfterATrialThatCostMoreThanExpected) {
  const auto wait_after_trial = [](double step_seconds) {
    Simulation simulation(kMachines[2]);
    simulation.run(1000, 0);
    const auto wait = [&] {
      int steps = 0;
      for (; simulation.controller.depth() == 0; ++steps) simulation.controller.record({.step_seconds = 1});
      return steps;
    };
    wait();
    simulation.controller.record({.drafted = 1, .step_seconds = step_seconds, .misses = 1});
    return wait();
  };
  EXPECT_GT(wait_after_trial(2), 1 / 0.02);  // It lost a whole step.
  EXPECT_LT(wait_after_trial(1.1), 20);
  EXPECT_LT(wait_after_trial(500), 100);
}

TEST(DepthController, ComesCloseToTheBestFixedDepth) {
  for (const Machine machine : kMachines) {
    for (const double odds : {0.1, 0.3, 0.5, 0.7, 0.85, 0.96}) {
      Simulation simulation(machine);
      EXPECT_GT(simulation.run(20000, odds), 0.9 * simulation.best_fixed_speed(odds))
          << machine.drafting << ", " << machine.checking << ", " << odds;
    }
  }
}

// Here each draft costs much, as on a CPU, so there is no time to learn slowly that deep rounds do not pay.
TEST(DepthController, FindsAGoodDepthWithinOneShortAnswer) {
  constexpr int kAnswers = 100;
  double share = 0;
  for (int seed = 0; seed < kAnswers; ++seed) {
    Simulation simulation({0.04, 0.3}, /*insist=*/true, seed);
    share += simulation.run(256, 0.75) / simulation.best_fixed_speed(0.75) / kAnswers;
  }
  EXPECT_GT(share, 0.96);
}

// One draft is cheap to check. Two cost too much, but seven cost no more. Each depth stalls in its first two rounds.
TEST(DepthController, LooksPastAJumpInCostAndSlowFirstRounds) {
  DepthController controller;
  std::array<int, kMaxDecodeRows> rounds_at{};
  for (int round = 0; round < 200; ++round) {
    const int drafts = controller.depth();
    const double stall = drafts > 0 && rounds_at[drafts] < 2 ? 5 : 0;
    const double checking = drafts > 1 ? 0.9 : 0.1 * drafts;
    const int accepted = round < 30 ? std::min(drafts, 1) : drafts;
    controller.record({drafts, accepted, 0.02 * drafts, 1 + checking + stall, accepted < drafts ? 1 : 0});
    ++rounds_at[drafts];
  }
  EXPECT_GT(rounds_at.back(), 140);
}

TEST(DepthController, NoticesWhenDraftsBeginToBeRight) {
  Simulation simulation(kMachines[1]);
  simulation.run(1000, 0);
  simulation.run(64, 1);
  EXPECT_GT(simulation.run(100, 1), 2.2);
}

TEST(DepthController, StopsADrafterThatIsRightButTooSlow) { EXPECT_GT(Simulation({0.9, 0.6}).run(1000, 0.95), 0.95); }

// One of four sequences has drafts, which are right; but all four pay for them.
TEST(DepthController, WeighsWhatDraftsGainAgainstAllWhoWait) {
  const auto depth_at = [](double cost) {
    DepthController controller;
    for (int round = 0; round < 300; ++round) {
      const int drafts = controller.depth();
      controller.record({.drafted = drafts, .accepted = drafts, .step_seconds = 1 + cost * drafts, .sequences = 4});
    }
    return controller.depth();
  };
  EXPECT_GT(depth_at(0.1), 1);
  EXPECT_LE(depth_at(0.3), 1);
}

// Any number of drafts up to four costs the same to check, and more cost three times as much.
TEST(DepthController, FindsTheLastDepthBeforeAJumpInCost) {
  DepthController controller;
  int best_rounds = 0;
  for (int round = 0; round < 1000; ++round) {
    const int drafts = controller.depth();
    const int accepted = round % 2 == 0 ? drafts : std::min(drafts, 2);
    const double checking = drafts > 4 ? 0.9 : drafts > 0 ? 0.3 : 0;
    controller.record({drafts, accepted, 0.02 * drafts, 1 + checking, accepted < drafts ? 1 : 0});
    best_rounds += drafts == 4 ? 1 : 0;
  }
  EXPECT_GT(best_rounds, 800);
}

// Any number of drafts costs the same to check, but every third round finds only one, as a lookup may.
TEST(DepthController, LearnsCostsBetweenShortRounds) {
  DepthController controller;
  int deepest_rounds = 0;
  for (int round = 0; round < 300; ++round) {
    const int drafts = round % 3 == 0 ? std::min(controller.depth(), 1) : controller.depth();
    const int accepted = round % 4 == 0 ? drafts / 2 : drafts;
    controller.record({drafts, accepted, 0.02 * drafts, drafts > 0 ? 1.9 : 1, accepted < drafts ? 1 : 0});
    deepest_rounds += drafts > 5 ? 1 : 0;
  }
  EXPECT_GT(deepest_rounds, 120);
}

TEST(DepthController, RecoversFromAStall) {
  Simulation simulation(kMachines[1]);
  simulation.run(1, 0);
  simulation.controller.record({.drafted = 1, .accepted = 1, .draft_seconds = 500, .step_seconds = 500});
  EXPECT_GT(simulation.run(200, 0.9), 1.5);
}

TEST(DepthController, TimesAPlainStepAndThenInsists) {
  Simulation simulation(kMachines[1]);
  simulation.run(1000, 0);
  simulation.controller.restart(/*insist=*/true);
  EXPECT_EQ(simulation.controller.depth(), 0);
  simulation.run(1, 0);
  EXPECT_EQ(simulation.controller.depth(), 1);
}

}  // namespace
}  // namespace gemlet
