// The vocabulary, arranged so that the tokens which fit a grammar are found without trying each.
#pragma once

#include <array>
#include <cstdint>
#include <mutex>
#include <span>
#include <string>
#include <vector>

#include "text/grammar/patterns/char_set.h"
#include "text/tokenizer.h"

namespace gemlet::grammar {

// A set of tokens, as a bit for each id.
class TokenMask {
 public:
  explicit TokenMask(int tokens) : words_((tokens + 63) / 64) {}

  std::span<const uint64_t> words() const { return words_; }
  bool has(int32_t id) const { return (words_[id / 64] >> id % 64 & 1) != 0; }

  void add(int32_t id) { words_[id / 64] |= uint64_t{1} << id % 64; }
  void remove(int32_t id) { words_[id / 64] &= ~(uint64_t{1} << id % 64); }
  void add(const TokenMask& other);
  void remove(const TokenMask& other);
  void clear();

 private:
  std::vector<uint64_t> words_;
};

// Tokens by their bytes, in the order of a walk that visits a node and then its children.
struct TrieNode {
  static constexpr uint32_t kNoToken = (1U << 24) - 1;

  uint32_t end;  // The node after its last descendant.
  uint32_t token : 24;
  uint32_t byte : 8;
};

using TokenTrie = std::vector<TrieNode>;

// What a grammar reads for a token: its bytes, kQuoteByte for the quote marker, and nothing if no grammar can take it.
std::string bytes_of(const Tokenizer& tokenizer, int32_t id);

// Which groups of characters the plain tokens have.
struct TokenGroups {
  std::vector<TokenMask> having;               // By group.
  std::array<uint32_t, kCharGroups> counts{};  // Of those tokens.
  std::vector<CharGroups> by_node;             // In `TokenTables::all`: of all the plain tokens that pass through it.
};

// Where the schema dictates the text, a walk through `all` ends within a few bytes. Where the text is free it would
// visit everything; so there the tokens that surely fit come from a mask, and the walk takes only the rest.
struct TokenTables {
  static constexpr uint32_t kMaxBytes = 255;           // A longer token is never allowed.
  static constexpr uint32_t kMaxPlainCharacters = 16;  // Only some runs of spaces are longer.

  // A model error unless `tokenizer`, which must outlive the tables, can spell any text.
  explicit TokenTables(const Tokenizer& tokenizer);

  TokenTrie all;

  // Whole characters that any string takes as they are.
  std::vector<TokenMask> plain;  // By the most characters allowed, from 0.
  TokenTrie not_plain;

  // Those that a bare key takes, and those that it may start with.
  TokenMask key_parts;
  TokenMask key_starts;
  TokenTrie not_key_parts;

  // Made at the first call, as only patterns and `uniqueItems` need them. Safe to use from several threads.
  const TokenGroups& groups() const;

 private:
  const Tokenizer& tokenizer_;
  mutable std::once_flag once_;
  mutable TokenGroups groups_;
};

}  // namespace gemlet::grammar
