#include "text/stop_matcher.h"

#include <algorithm>
#include <utility>

namespace gemlet {

StopMatcher::Search::Search(std::string text) : stop(std::move(text)), fallback(stop.size()) {
  for (size_t length = 2; length < stop.size(); ++length) {
    fallback[length] = extend(fallback[length - 1], stop[length - 1]);
  }
}

size_t StopMatcher::Search::extend(size_t length, char byte) const {
  while (length > 0 && stop[length] != byte) length = fallback[length];
  return stop[length] == byte ? length + 1 : 0;
}

StopMatcher::StopMatcher(std::vector<std::string> stops) {
  for (std::string& stop : stops) {
    if (!stop.empty()) searches_.emplace_back(std::move(stop));
  }
}

std::string StopMatcher::push(std::string_view text) {
  if (stopped()) return {};
  for (const char byte : text) {
    held_ += byte;
    size_t found = 0;
    for (Search& search : searches_) {
      search.matched = search.extend(search.matched, byte);
      if (search.matched == search.stop.size()) found = std::max(found, search.matched);
    }
    if (found > 0) {
      found_ = held_.substr(held_.size() - found);
      held_.resize(held_.size() - found);
      return finish();
    }
  }

  size_t uncertain = 0;
  for (const Search& search : searches_) uncertain = std::max(uncertain, search.matched);
  std::string certain = held_.substr(0, held_.size() - uncertain);
  held_.erase(0, certain.size());
  return certain;
}

std::string StopMatcher::finish() {
  for (Search& search : searches_) search.matched = 0;
  return std::exchange(held_, {});
}

}  // namespace gemlet
