#pragma once

#include <memory>

#include "engine/drafting/depth_controller.h"
#include "engine/drafting/draft_source.h"
#include "engine/drafting/drafter.h"

namespace gemlet {

// Which of a step's logit rows was the last to be kept for a sequence, whose cache now has this length.
struct KeptRow {
  int row = 0;
  int length = 0;
  DraftState& state;
};

// The executor's side of speculative decoding: a drafter, what it needs of the target, and the choice of depth. With a
// source that is off, every call does nothing.
class Speculator {
 public:
  Speculator(Backend& backend, const Checkpoint& checkpoint, const Decoder& target, const DraftSource& source);

  // For the target's steps; may be null.
  Tap* tap() { return tap_.tap(); }

  // How many drafts each sequence should have in the next step.
  int depth() const { return !drafter_ ? 0 : fixed_depth_ > 0 ? fixed_depth_ : controller_.depth(); }

  // After a step whose sequences were not those of the one before, in place of `record`.
  void restart();

  // After every other decode step, with drafts or without. The step's time is that of it and its sampling alone.
  void record(DraftRound round);

  // After that, with the rows in order.
  void keep_states(std::span<const KeptRow> rows);

  // Sets the drafts of each: up to `most`, and often none. This may run ops on the back end, so the target's last
  // logits must have been read.
  void propose(std::span<const DraftOrder> orders);

 private:
  std::unique_ptr<Drafter> drafter_;
  TargetTap tap_;
  DepthController controller_;
  int vocabulary_size_;
  int fixed_depth_;
  bool chosen_by_user_;
  double draft_seconds_ = 0;  // Since the last step.
};

}  // namespace gemlet
