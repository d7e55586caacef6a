// Plain explanations of how a stage differs between two traces, A and B.
#pragma once

#include <string>
#include <vector>

#include "lab/trace/stored_trace.h"

namespace gemlet {

// Some rows of a stage, as each trace has them.
struct Sample {
  using Rows = std::vector<std::vector<float>>;

  // Of the `chosen` pairs, as many as are needed, evenly spread.
  Sample(const RowPairs& pairs, const std::vector<size_t>& chosen);

  Rows a;
  Rows b;
};

// Tries undoing each of the usual mistakes, and describes the first that makes the rows agree. Empty if none does.
std::string find_cause(const std::string& stage, const Sample& sample);

// Says which trace's logits lack the soft cap, if one's do. That can change them less than rounding has by then.
std::string find_missing_soft_cap(const Sample& logits);

// What it suggests that the positions before `first_wrong` agree. Empty if nothing.
std::string hint_from_positions(const std::string& stage, int first_wrong);

}  // namespace gemlet
