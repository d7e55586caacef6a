#pragma once

#include <bitset>
#include <cstdint>
#include <optional>
#include <string>
#include <string_view>
#include <utility>
#include <vector>

namespace gemlet {

// Tokens that are found in a text by their spelling, and not by merging.
class WholeTokens {
 public:
  using Entry = std::pair<std::string, int32_t>;  // A spelling, which is not empty, and its id.

  struct Match {
    size_t start;
    size_t end;
    int32_t id;
  };

  explicit WholeTokens(std::vector<Entry> entries = {});

  bool empty() const { return entries_.empty(); }

  // The first in `text`, and of those that start there the longest.
  std::optional<Match> find(std::string_view text) const;

 private:
  std::vector<Entry> entries_;  // Sorted.
  std::bitset<256> first_bytes_;
};

}  // namespace gemlet
