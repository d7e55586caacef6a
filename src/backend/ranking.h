#pragma once

#include <cmath>
#include <span>

#include "backend/operands.h"

namespace gemlet {

// The soft cap of the logits; a `cap` of 0 is none. It keeps their order, so only those that matter need it.
inline float soft_cap(float logit, float cap) { return cap > 0 ? cap * std::tanh(logit / cap) : logit; }

// The order of a Ranking.
inline constexpr auto ranks_before = [](const Candidate& a, const Candidate& b) {
  if (a.logit > b.logit || a.logit < b.logit) return a.logit > b.logit;
  return std::isnan(a.logit) != std::isnan(b.logit) ? std::isnan(a.logit) : a.id < b.id;
};

// Backend::rank for one row in host memory.
void rank_row(std::span<const float> logits, Ranking& ranking);

}  // namespace gemlet
