// What a schema compiles to: for each place where a value can stand, the rules of which it must follow one.
#pragma once

#include <cstdint>
#include <limits>
#include <optional>
#include <string>
#include <variant>
#include <vector>

#include "text/grammar/notation.h"
#include "text/grammar/numbers.h"

namespace gemlet::grammar {

using ChoiceId = uint32_t;

inline constexpr int kMaxValueDepth = 64;  // Of arrays and objects in what the model writes.

// A number of characters, items or properties.
struct CountRange {
  uint32_t min = 0;
  uint32_t max = std::numeric_limits<uint32_t>::max();
};

struct Word {
  std::string spelling;
  uint32_t meaning = 0;

  bool operator<(const Word& other) const { return spelling < other.spelling; }
};

using Words = std::vector<Word>;  // Sorted.

struct LiteralRule {
  Words values;
};

struct StringRule {
  CountRange length;
};

struct ArrayRule {
  std::vector<ChoiceId> first_items;
  ChoiceId other_items = 0;
  CountRange count;

  ChoiceId item(uint32_t index) const { return index < first_items.size() ? first_items[index] : other_items; }
};

struct PropertyRule {
  ChoiceId value = 0;
  std::optional<uint32_t> turn;  // If it is required: how many others that are required come first in the schema.
};

struct ObjectRule {
  std::vector<PropertyRule> properties;
  Words keys;                     // Each with its colon. It means an index in `properties`.
  std::vector<KeyHash> declared;  // Sorted.
  uint32_t required = 0;
  std::optional<ChoiceId> extra;  // For the values of other keys, if there may be any.
  CountRange count;
};

// "call:NAME" and then the arguments.
struct CallRule {
  Words heads;  // Each means the ChoiceId of its arguments.
};

// A height is the least depth of arrays and objects that a value needs.
inline constexpr int kImpossibleHeight = kMaxValueDepth + 1;

struct Rule {
  std::variant<LiteralRule, StringRule, NumberRule, ArrayRule, ObjectRule, CallRule> form;
  int height = kImpossibleHeight;
};

struct Choice {
  std::vector<Rule> rules;
  int height = kImpossibleHeight;
};

struct Grammar {
  Notation notation = Notation::json;
  std::vector<Choice> choices;
  ChoiceId root = 0;

  // Whether there is a value for `choice` that can stand inside `depth` arrays and objects.
  bool fits(ChoiceId choice, int depth) const { return choices[choice].height + depth <= kMaxValueDepth; }

  // Works out the heights, which is how the matcher keeps out of what contradicts itself or can only recur for ever.
  void measure();
};

}  // namespace gemlet::grammar
