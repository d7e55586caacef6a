// Strings that are held to a pattern or must differ from others, read a byte at a time. A byte is refused unless the
// string can still end well.
#pragma once

#include <algorithm>
#include <cstddef>
#include <cstdint>
#include <limits>
#include <memory>
#include <string>
#include <string_view>
#include <vector>

#include "text/grammar/characters.h"
#include "text/grammar/effort.h"
#include "text/grammar/notation.h"
#include "text/grammar/patterns/automaton.h"

namespace gemlet::grammar {

// A number of characters, items or properties.
struct CountRange {
  uint32_t min = 0;
  uint32_t max = std::numeric_limits<uint32_t>::max();

  bool has(size_t count) const { return count >= min && count <= max; }
  CountRange operator&(CountRange other) const { return {std::max(min, other.min), std::min(max, other.max)}; }
  bool operator==(const CountRange&) const = default;
};

// How far a string has come.
struct StringPosition {
  Automaton::State state = Automaton::kStart;
  uint32_t length = 0;

  bool operator==(const StringPosition&) const = default;
};

class StringRule {
 public:
  StringRule(std::shared_ptr<const Automaton> automaton, CountRange length, bool has_pattern, Effort& effort);

  const Automaton& automaton() const { return *automaton_; }
  CountRange length() const { return length_; }
  bool has_pattern() const { return has_pattern_; }

  // The least length that the string can end with; at least kNever if it cannot end.
  uint64_t least_length(StringPosition at) const {
    const size_t row = std::min<size_t>(length_.min - std::min(at.length, length_.min), rows_ - 1);
    return uint64_t{std::max(at.length, length_.min)} + excess_[row * automaton_->accepts.size() + at.state];
  }
  bool is_viable(StringPosition at) const { return least_length(at) <= std::min(length_.max, kNever - 1); }
  bool may_end(StringPosition at) const { return automaton_->accepts[at.state] && at.length >= length_.min; }

 private:
  static constexpr uint32_t kNever = std::numeric_limits<uint32_t>::max();

  std::shared_ptr<const Automaton> automaton_;
  CountRange length_;
  bool has_pattern_;

  // [k][state]: by how much the shortest way to an end exceeds k, among the ways of at least k characters. The last row
  // holds for any greater k.
  std::vector<uint32_t> excess_;
  size_t rows_ = 1;
};

class StringReader {
 public:
  // What is left of the strings that this one must differ from, and has so far been the start of.
  using Rivals = std::vector<std::u32string_view>;

  // `start` is the state in which each character starts. The text of `rivals` must outlive the reader.
  StringReader(const StringRule& rule, CharacterState start) : rule_(&rule), start_(start) {}
  StringReader(const StringRule& rule, CharacterState start, Rivals rivals);

  // After a refusal the reader is of no more use.
  bool push(uint8_t byte);
  bool can_end_well() const;
  bool is_complete() const { return is_between_characters() && rule_->may_end(at_); }
  bool is_between_characters() const { return character_ == CharacterState::complete; }

  const StringRule& rule() const { return *rule_; }
  StringPosition position() const { return at_; }
  bool is_bare() const { return start_ == CharacterState::bare_key; }
  size_t rival_count() const { return trail_ ? trail_->rivals.size() : 0; }
  KeyHash hash() const { return hash_; }  // Of the spelling, of which a string has only one here.

  // Only if it was given rivals, and is short enough to be one itself.
  const std::u32string* text() const { return trail_ ? &trail_->text : nullptr; }

  // The continuations that the rule allows, but after which the string could only become one of its rivals.
  std::vector<std::u32string_view> dead_ends() const;

 private:
  struct Trail {
    std::u32string text;
    Rivals rivals;
  };

  bool push_character(char32_t code);
  bool takes_any(char32_t first, char32_t last) const;

  const StringRule* rule_;
  std::shared_ptr<const Trail> trail_;
  StringPosition at_;
  KeyHash hash_;
  char32_t partial_ = 0;  // The bits so far of a character that has only begun.
  CharacterState start_;
  CharacterState character_ = CharacterState::complete;
};

}  // namespace gemlet::grammar
