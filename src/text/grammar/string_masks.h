#pragma once

#include <cstddef>
#include <map>
#include <span>
#include <string_view>
#include <utility>

#include "text/grammar/string_reader.h"
#include "text/grammar/token_tables.h"

namespace gemlet::grammar {

// Finds the plain tokens that strings under patterns can go on with. Most patterns keep coming back to a few states, so
// it remembers what it found for those. It serves one grammar and one vocabulary.
class StringMasks {
 public:
  static constexpr size_t kMaxKnown = 32;  // 1 MiB with Gemma's vocabulary.

  // Adds those that can follow `at`, other than those that spell one of `dead_ends`. Returns the work that this took,
  // in steps of a few nanoseconds.
  size_t add(const StringRule& rule, StringPosition at, std::span<const std::u32string_view> dead_ends,
             const TokenTables& tables, TokenMask& mask);

 private:
  std::map<std::pair<const StringRule*, Automaton::State>, TokenMask> known_;
};

}  // namespace gemlet::grammar
