// One way to read the text so far. A schema with alternatives leaves several, until the text decides between them.
#pragma once

#include <cstdint>
#include <memory>
#include <span>
#include <variant>
#include <vector>

#include "text/grammar/characters.h"
#include "text/grammar/grammar.h"

namespace gemlet::grammar {

// An array or an object that is open. It never changes, so readings can share it.
struct Frame {
  std::shared_ptr<const Frame> outer;
  const ArrayRule* array = nullptr;  // One of these two is set.
  const ObjectRule* object = nullptr;
  int depth = 1;
  uint32_t count = 0;  // Of the entries that have been begun.

  uint32_t required_count = 0;
  std::vector<bool> has_property;
  std::vector<KeyHash> extra_keys;
};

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

struct InString {
  CountRange range;
  uint32_t length = 0;  // With a character that has only begun.
  CharacterState character = CharacterState::complete;
};

// A key that the schema does not declare.
struct InExtraKey {
  CharacterState start;  // Of each character.
  CharacterState character = CharacterState::complete;
  bool awaits_colon = false;
  KeyHash hash;
};

using Place = std::variant<BeforeValue, BeforeKey, AfterValue, InWord, InString, InExtraKey, NumberReader>;

// Every reading can be finished: no byte is taken that would lead to a dead end.
struct Reading {
  std::shared_ptr<const Frame> frame;  // Null at the top.
  Place place;
  bool after_space = false;
  uint16_t indent_left = 0;
};

using Readings = std::vector<Reading>;

// Beyond this the later alternatives are dropped, which narrows what may be written but never lets in a wrong value.
inline constexpr size_t kMaxReadings = 1024;

// Replaces `next` by what becomes of `readings` with one more byte: nothing, if it is refused.
void advance(const Grammar& grammar, const Readings& readings, uint8_t byte, Readings& next);

// Whether a key that the schema does not declare may be added to this object.
bool takes_extra_key(const Grammar& grammar, const Frame& frame);

}  // namespace gemlet::grammar
