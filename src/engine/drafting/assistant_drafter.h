#pragma once

#include "engine/drafting/drafter.h"
#include "model/assistant.h"

namespace gemlet {

// Drafts the assistant's best guess at each step, however the request samples.
class AssistantDrafter final : public Drafter {
 public:
  AssistantDrafter(Backend& backend, const AssistantCheckpoint& checkpoint, const Decoder& target, int sequences)
      : assistant_(backend, checkpoint, target, sequences) {}

  StateRequest needs() const override { return {.last_hidden = true}; }

  void propose(std::span<const DraftOrder> orders) override {
    std::vector<Assistant::Start> starts;
    int depth = 0;
    for (const DraftOrder& order : orders) {
      starts.push_back({order.tokens.back(), order.state.target.last_hidden, order.cached});
      depth = std::max(depth, order.most);
    }
    assistant_.start(starts);
    for (int i = 0; i < depth; ++i) assistant_.guess();
    const std::vector<int32_t> guesses = assistant_.guesses();
    for (size_t i = 0; i < orders.size(); ++i) {
      for (int j = 0; j < orders[i].most; ++j) orders[i].state.drafts.push_back(guesses[j * orders.size() + i]);
    }
  }

 private:
  Assistant assistant_;
};

}  // namespace gemlet
