#pragma once

#include <algorithm>
#include <cmath>
#include <limits>
#include <span>

namespace gemlet {

// How far apart two vectors are. Values that are not finite count for nothing where the two have the same one.
struct Distance {
  double aa = 0;  // Sums of products.
  double ab = 0;
  double bb = 0;
  double squared_difference = 0;

  Distance(std::span<const float> a, std::span<const float> b) {
    for (size_t i = 0; i < a.size(); ++i) {
      const double x = a[i];
      const double y = b[i];
      if (std::isfinite(x + y)) {
        aa += x * x;
        ab += x * y;
        bb += y * y;
        squared_difference += (x - y) * (x - y);
      } else if (x != y && !(std::isnan(x) && std::isnan(y))) {
        squared_difference = std::numeric_limits<double>::infinity();
      }
    }
  }

  // The length of the difference over that of the longer vector: 0 to 2, or infinite.
  double error() const { return squared_difference == 0 ? 0 : std::sqrt(squared_difference / std::max(aa, bb)); }

  // How much longer b is than a, as a share of the longer: -1 to 1.
  double stretch() const { return aa == bb ? 0 : (std::sqrt(bb) - std::sqrt(aa)) / std::sqrt(std::max(aa, bb)); }

  // The f for which f * a is nearest to b.
  double factor() const { return aa == 0 ? 0 : ab / aa; }
};

}  // namespace gemlet
