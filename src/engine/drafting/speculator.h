#pragma once

#include <memory>

#include "engine/drafting/depth_controller.h"
#include "engine/drafting/draft_source.h"
#include "engine/drafting/drafter.h"

namespace gemlet {

// The scheduler's side of speculative decoding, for one request at a time: a drafter, what it needs of the target, and
// the choice of depth. With a source that is off, every call does nothing.
class Speculator {
 public:
  Speculator(Backend& backend, const Checkpoint& checkpoint, const Decoder& target, const DraftSource& source);

  // For the target's steps; may be null.
  Tap* tap() { return state_.tap(); }

  // Call before the request's first `keep_state`.
  void begin_request();

  // After a step and its `record`: which of its logit rows was the last to be kept.
  void keep_state(int row);

  // Up to `most` drafts, valid until the next call; often none. The cache must have been rewound to the tokens that
  // were kept. This may run ops on the back end, so the target's last logits must have been read.
  std::span<const int32_t> propose(const DraftContext& context, int most);

  // After every decode step, with drafts or without. The time is that of the step and its sampling alone.
  void record(int drafted, int accepted, double step_seconds);

 private:
  int depth() const { return fixed_depth_ > 0 ? fixed_depth_ : controller_.depth(); }

  std::unique_ptr<Drafter> drafter_;
  TargetState state_;
  DepthController controller_;
  int vocabulary_size_;
  int fixed_depth_;
  bool chosen_by_user_;
  std::vector<int32_t> drafts_;
  double draft_seconds_ = 0;
};

}  // namespace gemlet
