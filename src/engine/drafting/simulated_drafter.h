#pragma once

#include <memory>

#include "engine/drafting/drafter.h"

namespace gemlet {

// For timing drafts on random weights, whose assistants are never right. GEMLET_SIMULATED_ACCEPTANCE lists how often
// the first drafts of a round should all be accepted, as in "0.84 0.6 0.39". The drafter then does its work as ever,
// but so many of its drafts become repeats of the last token, which is right for an answer that a bias holds to one
// token. They are checked like any others, so no answer changes. Without the variable, this returns `drafter` itself.
std::unique_ptr<Drafter> simulate_if_asked(std::unique_ptr<Drafter> drafter);

}  // namespace gemlet
