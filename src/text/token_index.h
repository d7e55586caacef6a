#pragma once

#include <memory>
#include <mutex>

#include "text/tokenizer.h"

namespace gemlet {

namespace grammar {
struct TokenTables;
}

// The vocabulary, arranged for constrained decoding when that first needs it. Safe to use from several threads.
class TokenIndex {
 public:
  explicit TokenIndex(const Tokenizer& tokenizer) : tokenizer_(tokenizer) {}

  const grammar::TokenTables& tables() const;

 private:
  const Tokenizer& tokenizer_;
  mutable std::mutex mutex_;
  mutable std::shared_ptr<const grammar::TokenTables> tables_;
};

}  // namespace gemlet
