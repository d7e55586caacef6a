#pragma once

#include <cmath>

#include "backend/tensor.h"

namespace gemlet {

// For TowerOps::turn: each row, in host memory, gets the cosines of one position's angles and then their sines.
inline void fill_grid_angles(Tensor angles, float base) {
  const int pairs = angles.cols / 2;
  for (int n = 0; n < pairs; ++n) {
    const double frequency = std::pow(double{base}, -static_cast<double>(n) / pairs);
    for (int position = 0; position < angles.rows; ++position) {
      angles.row(position)[n] = static_cast<float>(std::cos(position * frequency));
      angles.row(position)[pairs + n] = static_cast<float>(std::sin(position * frequency));
    }
  }
}

}  // namespace gemlet
