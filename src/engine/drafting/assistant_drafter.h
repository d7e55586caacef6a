#pragma once

#include "engine/drafting/drafter.h"
#include "model/assistant.h"

namespace gemlet {

// Drafts the assistant's best guess at each step, however the request samples.
class AssistantDrafter final : public Drafter {
 public:
  AssistantDrafter(Backend& backend, const AssistantCheckpoint& checkpoint, const Decoder& target)
      : assistant_(backend, checkpoint, target) {}

  StateRequest needs() const override { return {.last_hidden = true}; }

  void propose(const DraftContext& context, const TargetState& state, int most, std::vector<int32_t>& drafts) override {
    assistant_.start(state.last_hidden);
    Candidate last{.id = context.tokens.back()};
    while (std::ssize(drafts) < most) {
      assistant_.guess(last.id, context.cached, {&last, 1});
      drafts.push_back(last.id);
    }
  }

 private:
  Assistant assistant_;
};

}  // namespace gemlet
