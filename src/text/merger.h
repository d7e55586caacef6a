#pragma once

#include <cstdint>
#include <span>
#include <vector>

#include "text/merge_table.h"

namespace gemlet {

// Byte-pair encoding: of all neighbours in `symbols`, merges the pair with the lowest rank, the leftmost if there is a
// tie, until none is left. Appends the result to `ids`.
void merge_symbols(const MergeTable& merges, std::span<const int32_t> symbols, std::vector<int32_t>& ids);

}  // namespace gemlet
