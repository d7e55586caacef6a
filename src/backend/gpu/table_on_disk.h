#pragma once

#include <utility>

#include "backend/operands.h"

namespace gemlet {

// A GPU leaves a table on disk: a step needs a few kilobytes of its gigabytes.
struct TableOnDisk : Weight {
  explicit TableOnDisk(StoredTensor tensor) : stored(std::move(tensor)) {
    rows = stored.rows;
    cols = stored.cols;
  }

  StoredTensor stored;
};

}  // namespace gemlet
