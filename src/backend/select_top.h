#pragma once

#include <span>

#include "backend/operands.h"

namespace gemlet {

// The order of Backend::top_k.
bool ranks_before(const Candidate& a, const Candidate& b);

// Backend::top_k for scores in host memory.
void select_top(std::span<const float> scores, std::span<Candidate> best);

}  // namespace gemlet
