#pragma once

#include <array>

#include "backend/operands.h"

namespace gemlet {

// One decode step, and the drafting before it. The counts are sums over its sequences.
struct DraftRound {
  int drafted = 0;
  int accepted = 0;
  double draft_seconds = 0;
  double step_seconds = 0;
  int misses = 0;  // Sequences in which a draft was wrong.
  int sequences = 1;
};

// Decides how many tokens to draft, from what drafts have lately cost and how often they were right.
//
// If each draft is right with probability p once those before it were, d of them yield 1 + p + ... + p^d tokens, in the
// time of a plain step and their cost. Where no depth gains, single drafts are tried on a small allowance of time, to
// notice when that changes. Sequences that share a step share its time, so they count as one, with their mean.
class DepthController {
 public:
  // The sequences have changed, so the next step is a plain one, to be timed. With `insist`, a draft follows it.
  void restart(bool insist);

  int depth() const;
  void record(const DraftRound& round);

 private:
  // What checking all the drafts of a round costs at one depth, in plain steps.
  struct Checking {
    bool is_known() const;
    void record(double time);

    double cost = 0;
    int rounds = 0;
  };

  double draft_cost() const { return drafting_cost_ + checking_cost_; }
  double checking_at(int depth) const;
  int best_depth() const;
  void record_plain(double seconds);

  double plain_seconds_ = 0;
  int rounds_until_plain_ = 0;

  // For each draft, in plain steps. The initial values are guesses, soon outweighed.
  double drafting_cost_ = 0.05;
  double checking_cost_ = 0.15;

  // By depth. A plain step forgets all but the last, so that others are tried again.
  std::array<Checking, kMaxDecodeRows> checking_at_;
  int last_depth_ = 0;

  // Fading counts of the drafts that were judged: those accepted, and the first wrong one of a round.
  double right_ = 1.2;
  double judged_ = 2;

  double allowance_ = 0;  // In plain steps.
  bool try_next_ = false;
};

}  // namespace gemlet
