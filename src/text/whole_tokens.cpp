#include "text/whole_tokens.h"

#include <algorithm>

namespace gemlet {

WholeTokens::WholeTokens(std::vector<Entry> entries) : entries_(std::move(entries)) {
  std::sort(entries_.begin(), entries_.end());
  for (const Entry& entry : entries_) first_bytes_.set(static_cast<uint8_t>(entry.first[0]));
}

std::optional<WholeTokens::Match> WholeTokens::find(std::string_view text) const {
  for (size_t start = 0; start < text.size(); ++start) {
    if (!first_bytes_[static_cast<uint8_t>(text[start])]) continue;
    std::optional<Match> longest;
    auto first = entries_.begin();  // Those that begin with the text from `start` to `end`, and go on.
    auto last = entries_.end();
    for (size_t end = start; end < text.size() && first != last; ++end) {
      const auto byte = static_cast<uint8_t>(text[end]);
      const auto byte_of = [&](const Entry& entry) { return static_cast<uint8_t>(entry.first[end - start]); };
      first = std::partition_point(first, last, [&](const Entry& entry) { return byte_of(entry) < byte; });
      last = std::partition_point(first, last, [&](const Entry& entry) { return byte_of(entry) == byte; });
      for (; first != last && first->first.size() == end + 1 - start; ++first)
        longest = {start, end + 1, first->second};
    }
    if (longest) return longest;
  }
  return std::nullopt;
}

}  // namespace gemlet
