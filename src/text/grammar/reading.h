// One way to read the text so far. A schema with alternatives leaves several, until the text decides between them.
#pragma once

#include <cstdint>
#include <memory>
#include <span>
#include <variant>
#include <vector>

#include "text/grammar/characters.h"
#include "text/grammar/frame.h"
#include "text/grammar/grammar.h"
#include "text/grammar/string_reader.h"

namespace gemlet::grammar {

struct BeforeValue {
  ChoiceId choice;
};

struct BeforeKey {};

// Also just inside an array or an object that stays empty.
struct AfterValue {};

struct InWord {
  enum class Role : uint8_t { literal, key, call };

  std::span<const Word> candidates;  // Those that start with the `size` bytes so far, and are longer.
  uint32_t size;
  Role role;
};

// A string that is free but for its length.
struct InString {
  CountRange range;
  uint32_t length = 0;  // With a character that has only begun.
  CharacterState character = CharacterState::complete;
};

// Any other string, or a key that the schema has a rule for.
struct InHeldString {
  StringReader reader;
  const ExtraRule* extra = nullptr;  // If it is a key.
  bool awaits_colon = false;
};

// A key that the schema does not declare, and leaves free.
struct InExtraKey {
  const ExtraRule* extra;
  CharacterState start;  // Of each character.
  CharacterState character = CharacterState::complete;
  bool awaits_colon = false;
  KeyHash hash;
};

using Place =
    std::variant<BeforeValue, BeforeKey, AfterValue, InWord, InString, InHeldString, InExtraKey, NumberReader>;

// No byte is taken that would lead to a dead end, unless that lies in what must differ from or add up with other
// entries of an array or an object. Matcher::is_stuck tells of those.
struct Reading {
  std::shared_ptr<const Frame> frame;  // Null at the top.
  Place place;
  bool after_space = false;
  uint16_t indent_left = 0;
};

using Readings = std::vector<Reading>;

// Beyond this the later alternatives are dropped, which narrows what may be written but never lets in a wrong value.
inline constexpr size_t kMaxReadings = 2 * kMaxAlternatives;

// Replaces `next` by what becomes of `readings` with one more byte: nothing, if it is refused.
void advance(const Grammar& grammar, const Readings& readings, uint8_t byte, Readings& next);

// Whether any key that the schema does not declare may be added to this object.
bool takes_free_key(const Grammar& grammar, const Frame& frame);

}  // namespace gemlet::grammar
