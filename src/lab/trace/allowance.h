#pragma once

#include "lab/trace/stage_order.h"

namespace gemlet {

// Three measures of how a stage differs over its rows.
struct Errors {
  double median = 0;
  double worst = 0;
  double stretch = 0;  // The median change in length. Rounding has no bias, so this stays far below the others.
};

// How large an error rounding explains, stage after stage.
//
// No fixed limit serves: honest errors grow with depth until they dwarf what a mistake does to the first layer. But
// they grow by steps, whereas a mistake is a jump. So a stage may multiply the error that it was given, and add its
// own.
class ErrorAllowance {
 public:
  explicit ErrorAllowance(double tolerance) : tolerance_(tolerance) {}

  Errors at(StagePlace place) const;
  void note(StagePlace place, Errors found);

 private:
  double tolerance_;
  std::optional<StagePlace> last_;
  Errors given_;  // The largest since the last layer's result, that included.
};

}  // namespace gemlet
