#pragma once

#include <memory>
#include <mutex>

#include "text/tokenizer.h"

namespace gemlet {

class TokenTrie;

// The vocabulary, arranged for constrained decoding when that first needs it. Safe to use from several threads.
class TokenIndex {
 public:
  explicit TokenIndex(const Tokenizer& tokenizer) : tokenizer_(tokenizer) {}

  const TokenTrie& trie() const;

 private:
  const Tokenizer& tokenizer_;
  mutable std::once_flag built_;
  mutable std::shared_ptr<const TokenTrie> trie_;
};

}  // namespace gemlet
