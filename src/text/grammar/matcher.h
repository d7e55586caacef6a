#pragma once

#include <array>
#include <cstdint>
#include <memory>
#include <string_view>

#include "text/grammar/reading.h"
#include "text/grammar/string_masks.h"
#include "text/grammar/token_tables.h"

namespace gemlet::grammar {

// Follows text through a grammar, and says which tokens may come next.
class Matcher {
 public:
  explicit Matcher(const Grammar& grammar);  // Which must outlive it.

  // An estimate of the memory that one may come to hold, where a TokenMask has `mask_bytes`.
  static uint64_t working_bytes(const Grammar& grammar, uint64_t mask_bytes);

  // False, and no change, if the text cannot go on this way.
  bool push(std::string_view bytes);

  // Whether the text so far is a whole value. A number may still go on.
  bool is_complete() const;

  // Whether it is no whole value and cannot go on, as when the only way to end an item would repeat an earlier one.
  bool is_stuck() const;

  // Adds the tokens that `push` would take; under very many patterns at once, not all of those longer than a byte.
  void add_allowed(const TokenTables& tables, TokenMask& mask) const;

  // Whether this is deep inside a string, where a plain token leaves the allowed ones as they were.
  bool is_far_from_limits() const;

  // A hash of what the schema still demands, such as items up to `minItems`. It changes as those are written.
  uint64_t debt() const;

 private:
  enum Freedom { none, in_string, in_bare_key, in_held_string, in_held_bare_key };
  using Groups = std::array<Readings, 5>;  // By Freedom.

  Freedom freedom_of(const Reading& reading) const;
  void add_held(const TokenTables& tables, TokenMask& mask) const;

  const Grammar* grammar_;
  Groups groups_;
  std::shared_ptr<StringMasks> string_masks_ = std::make_shared<StringMasks>();
};

}  // namespace gemlet::grammar
