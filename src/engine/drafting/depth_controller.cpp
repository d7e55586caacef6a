#include "engine/drafting/depth_controller.h"

#include <algorithm>

namespace gemlet {
namespace {

constexpr double kAllowance = 0.015;  // The share of time that goes on drafts which are not expected to pay.
constexpr double kMostDebt = 1;       // In plain steps, so that a stall does not end the trials for long.
constexpr double kLeastGain = 1.03;   // What one more draft must promise, as the estimates are rough.
constexpr double kFading = 0.93;      // Of the counts, in each round.
constexpr int kRoundsBetweenPlainSteps = 64;

// A depth's cost starts from the quickest of so many rounds. In its first ones, a GPU loads kernels and records a
// graph.
constexpr int kTrialRounds = 3;

// Noise only ever adds time, so a shorter one is believed sooner, and one stall of the machine counts for little.
void follow(double& estimate, double time, double plain_step) {
  const double plausible = std::clamp(time, 0.0, 1.5 * estimate + 0.2 * plain_step);
  estimate += (time < estimate ? 0.4 : 0.2) * (plausible - estimate);
}

}  // namespace

bool DepthController::Checking::is_known() const { return rounds == kTrialRounds; }

void DepthController::Checking::record(double time) {
  if (is_known()) return follow(cost, time, /*plain_step=*/1);
  cost = std::max(0.0, rounds == 0 ? time : std::min(cost, time));
  ++rounds;
}

void DepthController::restart(bool insist) {
  plain_seconds_ = 0;
  rounds_until_plain_ = 0;
  try_next_ = insist;
}

int DepthController::depth() const {
  if (rounds_until_plain_ == 0) return 0;
  return std::max(best_depth(), try_next_ || allowance_ >= draft_cost() ? 1 : 0);
}

// Kernels take rows in batches, so the cost rises in jumps. One draft more than is known may well be free.
double DepthController::checking_at(int depth) const {
  if (checking_at_[depth].is_known()) return checking_at_[depth].cost;
  return checking_at_[depth - 1].is_known() ? checking_at_[depth - 1].cost : depth * checking_cost_;
}

// The speed may fall at a jump in the cost, and rise again after it.
int DepthController::best_depth() const {
  double all_right = 1;
  double tokens = 1;
  double speed_to_beat = 1;
  int best = 0;
  for (int depth = 1; depth < kMaxDecodeRows; ++depth) {
    all_right *= right_ / judged_;
    tokens += all_right;
    const double speed = tokens / (1 + depth * drafting_cost_ + checking_at(depth));
    speed_to_beat *= kLeastGain;
    if (speed < speed_to_beat) continue;
    speed_to_beat = speed;
    best = depth;
  }
  return best;
}

void DepthController::record(const DraftRound& round) {
  if (round.drafted == 0) return record_plain(round.step_seconds);
  const int asked = depth();
  rounds_until_plain_ = std::max(0, rounds_until_plain_ - 1);

  right_ = right_ * kFading + round.accepted;
  judged_ = judged_ * kFading + round.accepted + round.misses;
  try_next_ = round.misses == 0 && draft_cost() < 1;  // A run of copied or obvious text may have begun.

  if (plain_seconds_ <= 0) return;
  const double drafted = static_cast<double>(round.drafted) / round.sequences;
  const double accepted = static_cast<double>(round.accepted) / round.sequences;
  // A lone draft meets cold caches, so a trial may have taken more than was saved up for it.
  const double lost = (round.draft_seconds + round.step_seconds) / plain_seconds_ - 1 - accepted;
  allowance_ = allowance_ >= draft_cost() ? std::clamp(allowance_ - lost, -kMostDebt, 0.0) : 0;
  follow(drafting_cost_, round.draft_seconds / plain_seconds_ / drafted, /*plain_step=*/1);
  if (round.drafted == asked * round.sequences) {  // Where some had fewer drafts, the round has no depth.
    checking_at_[last_depth_ = asked].record(round.step_seconds / plain_seconds_ - 1);
  }
  follow(checking_cost_, (round.step_seconds / plain_seconds_ - 1) / drafted, /*plain_step=*/1);
}

void DepthController::record_plain(double seconds) {
  if (plain_seconds_ == 0) plain_seconds_ = seconds;
  follow(plain_seconds_, seconds, plain_seconds_);
  const Checking last = checking_at_[last_depth_];
  checking_at_ = {};
  checking_at_[last_depth_] = last;
  rounds_until_plain_ = kRoundsBetweenPlainSteps;
  allowance_ += kAllowance;
}

}  // namespace gemlet
