#pragma once

#include "engine/drafting/drafter.h"

namespace gemlet {

// Finds the longest earlier occurrence of how `tokens` end, the latest among equals, and adds what followed it. A short
// match says little, so it adds no more tokens than matched.
void continue_by_lookup(std::span<const int32_t> tokens, int most, std::vector<int32_t>& drafts);

// Needs no weights, and pays where an answer copies: edits, quotations, names, tool arguments.
class LookupDrafter final : public Drafter {
 public:
  void propose(std::span<const DraftOrder> orders) override {
    for (const DraftOrder& order : orders) continue_by_lookup(order.tokens, order.most, order.state.drafts);
  }
};

}  // namespace gemlet
