#pragma once

#include <span>
#include <vector>

#include "engine/drafting/target_state.h"

namespace gemlet {

// What one request keeps for speculative decoding.
struct DraftState {
  TargetState target;  // That of the last token in the cache,
  int length = 0;      // when the cache had this length. It is of no use at any other.
  std::vector<int32_t> drafts;
  int drafted = 0;
  int accepted = 0;
};

// Asks for one sequence's drafts.
struct DraftOrder {
  std::span<const int32_t> tokens;  // The whole sequence. The last has been picked, but is not yet in the cache.
  Span cached;                      // The target's cache, as a span that begins at its end. A drafter only reads it.
  int most = 0;
  DraftState& state;
};

// Guesses how sequences go on. The target checks every guess, so a wrong one costs only time.
class Drafter {
 public:
  virtual ~Drafter() = default;

  // Which of the target's activations `propose` will read.
  virtual StateRequest needs() const { return {}; }

  // Adds up to `most` tokens to the drafts of each, which come empty. All of them will fit a step's logit rows.
  virtual void propose(std::span<const DraftOrder> orders) = 0;
};

}  // namespace gemlet
