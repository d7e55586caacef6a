#pragma once

#include <array>
#include <cstdint>
#include <memory>
#include <optional>
#include <string>
#include <vector>

#include "text/grammar/grammar.h"
#include "text/grammar/string_reader.h"

namespace gemlet::grammar {

// A digest is a hash that equal values share, however they are spelled. A collision only rules a value out.
uint64_t digest_of_number(double value);
inline uint64_t digest_of_string(KeyHash escaped) { return ~escaped.value; }
uint64_t digest_of_literal(const std::string& spelling);

// An array or an object that is open. It never changes once it is shared, so readings can share it.
struct Frame {
  std::shared_ptr<const Frame> outer;
  const ArrayRule* array = nullptr;  // One of these two is set.
  const ObjectRule* object = nullptr;
  int depth = 1;
  uint32_t count = 0;  // Of the entries that have been begun.

  uint32_t required_count = 0;
  std::vector<bool> has_property;
  std::vector<KeyHash> extra_keys;

  std::array<uint32_t, ArrayRule::kMaxContains> hits{};  // How many items fit each `contains`.

  bool compares_entries = false;                             // It has unique items, or is within something that has.
  uint64_t digest = 0;                                       // If so, of the entries that have ended.
  KeyHash key;                                               // The latest.
  std::vector<uint64_t> seen;                                // The digests of unique items.
  std::vector<std::shared_ptr<const std::u32string>> texts;  // Of those that are strings, or of keys that have a rule.

  // Of two frames after the same text: whether they go on alike.
  bool is_twin_of(const Frame& other) const {
    return outer == other.outer && array == other.array && object == other.object && hits == other.hits;
  }

  bool may_close() const;

  // How many optional properties are still to come because others need them, counting also those of `next`.
  uint32_t owed_properties(std::optional<uint32_t> next = std::nullopt) const;

  // Whether an object can take that optional property, or an undeclared key, and keep room for all that must follow.
  bool has_spare_room(std::optional<uint32_t> next = std::nullopt) const {
    return count + (object->required - required_count) + owed_properties(next) < object->count.max;
  }

  // Whether it still matters which `contains` an item fits.
  bool counts_hits() const;

  // Counts the next item by its set of bits. False if there are then too many hits, or no room for enough.
  bool add_hits(uint32_t bits);

  bool has_unique_items() const { return array != nullptr && array->has_unique_items; }
  bool has_seen(uint64_t value) const;

  // Whether the entry that has been begun would, with this digest, repeat an item here or complete one that does.
  bool is_repeat(uint64_t value) const;
  void add_value(uint64_t value);

  // The strings that the next key or unique item must differ from. They live as long as the frame.
  StringReader::Rivals rivals() const;
  void add_text(const std::u32string& text) { texts.push_back(std::make_shared<const std::u32string>(text)); }
};

using SharedFrame = std::shared_ptr<const Frame>;

}  // namespace gemlet::grammar
