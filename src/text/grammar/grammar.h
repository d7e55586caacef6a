// What a schema compiles to: for each place where a value can stand, the rules of which it must follow one.
#pragma once

#include <algorithm>
#include <cstddef>
#include <cstdint>
#include <memory>
#include <optional>
#include <string>
#include <variant>
#include <vector>

#include "text/grammar/notation.h"
#include "text/grammar/numbers.h"
#include "text/grammar/string_reader.h"

namespace gemlet::grammar {

using ChoiceId = uint32_t;

inline constexpr int kMaxValueDepth = 64;  // Of arrays and objects in what the model writes.

// Of objects and arrays for one value. The matcher follows all of them at once, until the text tells them apart.
inline constexpr size_t kMaxAlternatives = 1024;

struct Word {
  std::string spelling;
  uint32_t meaning = 0;

  bool operator<(const Word& other) const { return spelling < other.spelling; }
};

using Words = std::vector<Word>;  // Sorted.

struct LiteralRule {
  Words values;
};

using SharedStringRule = std::shared_ptr<const StringRule>;

struct ItemRule {
  ChoiceId value = 0;
  std::vector<ChoiceId> by_hits;  // Bit n of the index says whether the item fits the array's nth `contains`.
};

struct ArrayRule {
  static constexpr size_t kMaxContains = 4;

  std::vector<ItemRule> items;  // The last is for all the rest.
  CountRange count;
  bool has_unique_items = false;
  std::vector<CountRange> hit_counts;  // For each `contains`.

  const ItemRule& item(uint32_t index) const { return items[std::min<size_t>(index, items.size() - 1)]; }
};

struct PropertyRule {
  ChoiceId value = 0;
  std::optional<uint32_t> turn;  // If it is required: how many others that are required come first in the schema.
  KeyHash key;
  std::vector<uint32_t> needs;  // The optional properties that must come with it, directly or through others.
};

// For keys that the schema does not declare.
struct ExtraRule {
  ChoiceId value = 0;
  SharedStringRule quoted_key;  // Null if any key will do.
  SharedStringRule bare_key;    // Also null in JSON.
};

struct ObjectRule {
  std::vector<PropertyRule> properties;
  Words keys;                     // Each with its colon. It means an index in `properties`.
  std::vector<KeyHash> declared;  // Sorted.
  uint32_t required = 0;
  bool has_dependencies = false;  // Whether any property needs others.
  std::vector<ExtraRule> extras;
  std::vector<std::u32string> declared_names;  // If any of `extras` has a rule for its keys.
  CountRange count;
};

// "call:NAME" and then the arguments.
struct CallRule {
  Words heads;  // Each means the ChoiceId of its arguments.
};

// A height is the least depth of arrays and objects that a value needs.
inline constexpr int kImpossibleHeight = kMaxValueDepth + 1;

struct Rule {
  std::variant<LiteralRule, SharedStringRule, NumberRule, ArrayRule, ObjectRule, CallRule> form;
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
  bool holds_strings = false;  // To patterns, or to differing from each other.

  // Whether there is a value for `choice` that can stand inside `depth` arrays and objects.
  bool fits(ChoiceId choice, int depth) const { return choices[choice].height + depth <= kMaxValueDepth; }

  // Works out the heights, which is how the matcher keeps out of what contradicts itself or can only recur for ever.
  // The choices before `first` have been measured already.
  void measure(ChoiceId first);
};

}  // namespace gemlet::grammar
