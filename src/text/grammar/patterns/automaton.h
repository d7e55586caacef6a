#pragma once

#include <algorithm>
#include <array>
#include <cstddef>
#include <cstdint>
#include <vector>

#include "text/grammar/patterns/char_set.h"

namespace gemlet::grammar {

// A deterministic finite automaton over code points. Those that it never tells apart form a class.
struct Automaton {
  using State = uint16_t;
  static constexpr State kDead = 0;
  static constexpr State kStart = 1;

  std::vector<char32_t> range_starts;  // Sorted, from 0, and with one past the last code point at the end.
  std::vector<uint32_t> range_classes;
  std::array<uint32_t, 128> ascii_classes{};
  std::vector<CharGroups> class_groups;  // Those of which a class has any character.

  std::vector<State> transitions;     // [state][class]
  std::vector<bool> accepts;          // By state.
  std::vector<bool> reads_non_ascii;  // By state: whether any character beyond ASCII leads to another than kDead.

  size_t classes() const { return class_groups.size(); }
  size_t range_of(char32_t code) const {
    return std::ranges::upper_bound(range_starts, code) - range_starts.begin() - 1;
  }
  State by_class(State state, size_t index) const { return transitions[state * classes() + index]; }
  State next(State state, char32_t code) const {
    return by_class(state, code < ascii_classes.size() ? ascii_classes[code] : range_classes[range_of(code)]);
  }
};

}  // namespace gemlet::grammar
