#include "lab/trace/allowance.h"

#include <algorithm>
#include <cmath>

namespace gemlet {
namespace {

// How much a stage may multiply an error. With trained weights, one norm tripled the worst of only forty rows' errors.
constexpr double kGain = 4;
constexpr double kWorstGain = 8;

constexpr double kMedianShare = 0.5;
constexpr double kStretchShare = 0.2;   // Twice what rounding a constant to bfloat16 can do, at the default tolerance.
constexpr double kLargestMedian = 0.4;  // However gradually it came about.

// The errors of stages that the traces leave out add up as a random walk. Most stages only norm or rename, so it takes
// a few to make one step of it.
double reach(std::optional<int> stages) {
  constexpr double kStagesPerStep = 4;
  constexpr double kLongest = 5;
  return stages ? std::clamp(std::sqrt(std::max(*stages, 0) / kStagesPerStep), 1.0, kLongest) : kLongest;
}

}  // namespace

Errors ErrorAllowance::at(StagePlace place) const {
  const double own = tolerance_ * reach(stages_between(last_, place));
  return {.median = std::min(kMedianShare * own + kGain * given_.median, std::max(kLargestMedian, own)),
          .worst = own + kWorstGain * given_.worst,
          .stretch = kStretchShare * own + kGain * given_.median};
}

void ErrorAllowance::note(StagePlace place, Errors found) {
  last_ = place;
  if (place.is_layer_result()) given_ = {};
  given_.median = std::max(given_.median, found.median);
  given_.worst = std::max(given_.worst, found.worst);
}

}  // namespace gemlet
