#pragma once

#include "backend/cuda/kernels/kernel.h"

namespace gemlet::cuda {

constexpr int kGroupRows = 8;  // What one tensor core instruction takes of the rows.

// Rows of bfloat16, in the order in which a warp feeds them to a tensor core, with zeros to the end of any tile.
struct StagedRows {
  static constexpr int kPaddedCols = 64;
  static constexpr int kRunCols = 2 * kStepCols;  // So many columns of a group of rows are 16 bytes for each lane.

  uint16_t* values = nullptr;
  int rows = 0;
  int cols = 0;

  constexpr int padded_cols() const { return round_up(cols, kPaddedCols); }
  constexpr int size() const { return round_up(rows, kGroupRows) * padded_cols(); }

  constexpr int index(int row, int col) const {
    const int run = (row / kGroupRows * padded_cols() + round_down(col, kRunCols)) * kGroupRows;
    return run + row % kGroupRows * kRunCols + col % 8 / 2 * 8 + col % kRunCols / 8 * 2 + col % 2;
  }

  bool operator==(const StagedRows&) const = default;
};

}  // namespace gemlet::cuda
