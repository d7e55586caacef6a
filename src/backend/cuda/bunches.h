// Which rows of a step of many sequences read their keys together.
#pragma once

#include <algorithm>
#include <map>
#include <vector>

#include "backend/cuda/kernels/attention.h"

namespace gemlet::cuda {

// Less than this is not worth a launch of its own.
constexpr int kFewestSharedBlocks = 16;
constexpr int kFewestSharers = 4;

// The keys that a sequence begins with in its full layers, where others have the very same blocks.
struct SharedKeys {
  int count = 0;
  const uint8_t* last_block = nullptr;  // It stands for them all.

  auto operator<=>(const SharedKeys&) const = default;
};

// For each span. Sequences that begin alike count as sharing what all of them do.
inline std::vector<SharedKeys> find_shared_keys(std::span<const Span> spans) {
  const auto whole_blocks = [](const Span& span) {
    const BlockTable& table = span.tables[kFullKv];
    const auto count = static_cast<size_t>(table.first_block == 0 ? span.first_position / kKvBlockTokens : 0);
    return table.blocks.first(std::min(count, table.blocks.size()));
  };
  std::map<const uint8_t*, std::vector<size_t>> groups;
  for (size_t i = 0; i < spans.size(); ++i) {
    const auto blocks = whole_blocks(spans[i]);
    if (blocks.size() >= kFewestSharedBlocks) groups[blocks[kFewestSharedBlocks - 1]].push_back(i);
  }
  std::vector<SharedKeys> shared(spans.size());
  for (const auto& [block, group] : groups) {
    if (group.size() < kFewestSharers) continue;
    auto common = whole_blocks(spans[group.front()]);
    for (const size_t i : group) common = {common.begin(), std::ranges::mismatch(common, whole_blocks(spans[i])).in1};
    if (common.size() < kFewestSharedBlocks) continue;
    for (const size_t i : group) shared[i] = {static_cast<int>(common.size()) * kKvBlockTokens, common.back()};
  }
  return shared;
}

// Cuts a list of rows into bunches of up to `most`.
inline void add_bunches(std::span<const int> rows, int most, std::vector<Bunch>& bunches) {
  for (size_t i = 0; i < rows.size(); ++i) {
    Bunch& bunch = i % most == 0 ? bunches.emplace_back() : bunches.back();
    bunch.rows[bunch.count++] = static_cast<int16_t>(rows[i]);
  }
}

}  // namespace gemlet::cuda
