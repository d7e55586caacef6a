#pragma once

#include <algorithm>
#include <cmath>
#include <limits>
#include <span>

#include "gemlet/tensor_report.h"

namespace gemlet {

// Gathers statistics of values that come in pieces.
class Tally {
 public:
  void add(std::span<const float> values) {
    for (const float value : values) {
      if (!std::isfinite(value)) {
        ++non_finite_;
        continue;
      }
      ++count_;
      minimum_ = std::min(minimum_, value);
      maximum_ = std::max(maximum_, value);
      sum_ += value;
      squares_ += double{value} * value;
    }
  }

  ValueStatistics statistics() const {
    if (count_ == 0) return {.non_finite = non_finite_};
    const auto count = static_cast<double>(count_);
    return {minimum_, maximum_, sum_ / count, std::sqrt(squares_ / count), non_finite_};
  }

 private:
  uint64_t count_ = 0;
  uint64_t non_finite_ = 0;
  float minimum_ = std::numeric_limits<float>::max();
  float maximum_ = std::numeric_limits<float>::lowest();
  double sum_ = 0;
  double squares_ = 0;
};

}  // namespace gemlet
