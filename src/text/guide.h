#pragma once

#include <cstdint>
#include <memory>
#include <span>

#include "gemlet/request.h"
#include "text/token_index.h"
#include "text/tokenizer.h"

namespace gemlet {

// The tokens that may come next. Valid until the guide is next used.
struct Allowed {
  // Bit `id % 64` of word `id / 64` is set for each, and ids past the end are not allowed. Empty: any but `banned`.
  std::span<const uint64_t> bits;
  std::span<const int32_t> banned;
};

// Holds one reply to what its request demands: a schema, the tools' schemas, a choice of tool, a budget for thinking.
class Guide {
 public:
  // A demand that is malformed or cannot be met is a usage error. Only `tokenizer` and `index` must outlive the guide.
  // This may wait for memory of `account`, which the other functions never do.
  Guide(const Tokenizer& tokenizer, const TokenIndex& index, const Request& request,
        std::span<const int32_t> prompt_ids, std::span<const int32_t> stop_ids, const MemoryAccount& account = {});
  Guide(Guide&&) noexcept;
  Guide& operator=(Guide&&) noexcept;
  ~Guide();

  // Never nothing. Once the answer is complete, only the tokens that stop it.
  Allowed allowed();

  // `id` must be among those allowed.
  void push(int32_t id);

  // Whether the constrained part of the reply has come to repeat itself, or could only go on by repeating an item or a
  // key. It must then be ended, and is incomplete.
  bool looping() const;

 private:
  class State;
  std::unique_ptr<State> state_;
};

}  // namespace gemlet
