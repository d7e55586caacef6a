#include "engine/drafting/depth_controller.h"

#include <algorithm>

namespace gemlet {
namespace {

constexpr double kAllowance = 0.015;  // The share of time that goes on drafts which are not expected to pay.
constexpr double kMostDebt = 1;       // In plain steps, so that a stall does not end the trials for long.
constexpr double kLeastGain = 1.03;   // What one more draft must promise, as the estimates are rough.
constexpr double kFading = 0.9;       // Of the counts, in each round.
constexpr int kRoundsBetweenPlainSteps = 64;

// Noise only ever adds time, so a shorter one is believed sooner, and one stall of the machine counts for little.
void follow(double& estimate, double time, double plain_step) {
  const double plausible = std::clamp(time, 0.0, 1.5 * estimate + 0.2 * plain_step);
  estimate += (time < estimate ? 0.4 : 0.2) * (plausible - estimate);
}

}  // namespace

void DepthController::restart(bool insist) {
  plain_seconds_ = 0;
  rounds_until_plain_ = 0;
  try_next_ = insist;
}

int DepthController::depth() const {
  if (rounds_until_plain_ == 0) return 0;
  return std::max(best_depth(), try_next_ || allowance_ >= draft_cost() ? 1 : 0);
}

// Kernels take rows in batches, so the cost rises in jumps. One draft more than has been tried may well be free.
double DepthController::checking_at(int depth) const {
  return checking_at_[depth].value_or(checking_at_[depth - 1].value_or(depth * checking_cost_));
}

int DepthController::best_depth() const {
  double all_right = 1;
  double tokens = 1;
  double best_speed = 1;
  for (int depth = 1; depth < kMaxDecodeRows; ++depth) {
    all_right *= right_ / judged_;
    tokens += all_right;
    const double speed = tokens / (1 + depth * drafting_cost_ + checking_at(depth));
    if (speed < best_speed * kLeastGain) return depth - 1;
    best_speed = speed;
  }
  return kMaxDecodeRows - 1;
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
  if (round.drafted == asked * round.sequences) {
    double cost = checking_at(asked);
    follow(cost, round.step_seconds / plain_seconds_ - 1, /*plain_step=*/1);
    checking_at_[last_depth_ = asked] = cost;
  } else {
    checking_at_ = {};  // Where some had fewer drafts, a depth has no cost of its own.
  }
  follow(checking_cost_, (round.step_seconds / plain_seconds_ - 1) / drafted, /*plain_step=*/1);
}

void DepthController::record_plain(double seconds) {
  if (plain_seconds_ == 0) plain_seconds_ = seconds;
  follow(plain_seconds_, seconds, plain_seconds_);
  const std::optional<double> last_cost = checking_at_[last_depth_];
  checking_at_ = {};
  checking_at_[last_depth_] = last_cost;
  rounds_until_plain_ = kRoundsBetweenPlainSteps;
  allowance_ += kAllowance;
}

}  // namespace gemlet
