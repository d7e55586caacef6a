#pragma once

#include <string>
#include <string_view>
#include <vector>

namespace gemlet {

// Cuts streamed text before a stop string. The one that ends first counts, and the longest of those that end together,
// so the result does not depend on how the text is split.
class StopMatcher {
 public:
  explicit StopMatcher(std::vector<std::string> stops);  // Empty strings are ignored.

  // The text that is now certain to come before any stop string. Nothing, once one has been found.
  std::string push(std::string_view text);

  bool stopped() const { return !found_.empty(); }
  const std::string& found() const { return found_; }

  // What was held back as the possible start of a stop string. Call it when the text ends.
  std::string finish();

 private:
  // The Knuth-Morris-Pratt search for one string.
  struct Search {
    explicit Search(std::string text);
    size_t extend(size_t length, char byte) const;  // The match that one of `length` bytes becomes with another byte.

    std::string stop;
    std::vector<size_t> fallback;  // For each length of match, that of the next shorter one.
    size_t matched = 0;
  };

  std::vector<Search> searches_;
  std::string held_;
  std::string found_;
};

}  // namespace gemlet
