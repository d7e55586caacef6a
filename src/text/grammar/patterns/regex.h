// Parses the regular expressions of JSON Schema, which are ECMAScript's.
#pragma once

#include <cstdint>
#include <limits>
#include <stdexcept>
#include <string_view>
#include <vector>

#include "text/grammar/effort.h"
#include "text/grammar/patterns/char_set.h"

namespace gemlet::grammar {

// Validators disagree at the margins: in Python \d has every script's digits, and in ECMAScript only 0 to 9. The narrow
// sense of a pattern or a schema is what all of them accept, and the wide sense is what any of them may.
enum class Sense { narrow, wide };

constexpr Sense opposite(Sense sense) { return sense == Sense::narrow ? Sense::wide : Sense::narrow; }

struct Regex {
  enum class Kind { character, sequence, choice, repeat, ahead, not_ahead, behind, not_behind };
  static constexpr uint32_t kUnbounded = std::numeric_limits<uint32_t>::max();

  Kind kind = Kind::sequence;
  std::vector<Regex> parts;
  CharSet set;       // Of a character, or of the one that a lookbehind sees.
  uint32_t min = 0;  // Of a repeat.
  uint32_t max = 0;
};

// What is wrong with a pattern, in words that go on from "it".
struct PatternError : std::runtime_error {
  using std::runtime_error::runtime_error;
};

Regex parse_regex(std::string_view pattern, Sense sense, Effort& effort);

}  // namespace gemlet::grammar
