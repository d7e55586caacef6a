#pragma once

#include <span>
#include <vector>

#include "engine/drafting/target_state.h"

namespace gemlet {

struct DraftContext {
  std::span<const int32_t> tokens;  // The whole sequence. The last has been picked, but is not yet in the cache.
  Span cached;                      // The target's cache, as a span that begins at its end. A drafter only reads it.
};

// Guesses how a sequence goes on. The target checks every guess, so a wrong one costs only time.
class Drafter {
 public:
  virtual ~Drafter() = default;

  // Which of the target's activations `propose` will read.
  virtual StateRequest needs() const { return {}; }

  // Adds up to `most` tokens to `drafts`, which comes empty. `state` is that of the last token in the cache.
  virtual void propose(const DraftContext& context, const TargetState& state, int most,
                       std::vector<int32_t>& drafts) = 0;
};

}  // namespace gemlet
