#include "engine/drafting/lookup_drafter.h"

namespace gemlet {
namespace {

constexpr int kShortestMatch = 2;
constexpr int kLongestMatch = 16;  // Ends the search.

}  // namespace

// One pass over the sequence is far cheaper than attending to it, so there is no index to keep up.
void continue_by_lookup(std::span<const int32_t> tokens, int most, std::vector<int32_t>& drafts) {
  const int size = static_cast<int>(tokens.size());
  int best_length = 0;
  int best_end = 0;
  for (int end = size - 1; end > best_length && best_length < kLongestMatch; --end) {
    const int limit = std::min(end, kLongestMatch);
    int length = 0;
    while (length < limit && tokens[end - 1 - length] == tokens[size - 1 - length]) ++length;
    if (length > best_length) {
      best_length = length;
      best_end = end;
    }
  }
  if (best_length < kShortestMatch) return;

  const int period = size - best_end;  // What followed may run into the drafts themselves.
  for (int i = 0; i < std::min(most, best_length); ++i) drafts.push_back(tokens[best_end + i % period]);
}

}  // namespace gemlet
