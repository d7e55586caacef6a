#pragma once

#include "engine/drafting/speculator.h"
#include "engine/mailbox.h"
#include "engine/meter.h"
#include "engine/sampling/sampler.h"

namespace gemlet {

// One request's state. Its thread makes it; from `EngineLoop::submit` until it is Finished, that thread uses only the
// mailbox, the backlog and `is_withdrawn`.
struct Generation : Sequence {
  Generation(EncodedPrompt prompt, int answer_limit, Sampler own_sampler, Guide own_guide)
      : Sequence(std::move(prompt), answer_limit), sampler(std::move(own_sampler)), guide(std::move(own_guide)) {}

  static Generation& of(Sequence* sequence) { return static_cast<Generation&>(*sequence); }

  void start_meter(const Runner& runner) {
    if (!meter) meter.emplace(runner);
  }

  // Whether the token that was just picked ends the answer, and why.
  std::optional<FinishReason> ending_after(const Picked& picked) const {
    if (picked.is_stop) return FinishReason::stop;
    if (guide.looping()) return FinishReason::repetition;
    if (generated() == limit) return FinishReason::length;
    return std::nullopt;
  }

  Sampler sampler;
  Guide guide;
  TokenIds stop_ids;
  std::optional<int> top_logprobs;

  Mailbox mailbox;
  std::atomic<bool> is_withdrawn = false;  // Its thread wants no more.

  std::optional<Meter> meter;  // From its first step or errand on.
  DraftState drafting;
};

}  // namespace gemlet
