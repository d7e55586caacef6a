// What a Request may ask for, and the errors for one that asks for more than an Engine has.
#pragma once

#include <array>
#include <cstdint>
#include <string>

#include "gemlet/error.h"

namespace gemlet {

inline constexpr std::array kImageTokenBudgets{70, 140, 280, 560, 1120};  // For Media::tokens.
inline constexpr int kMostTopLogprobs = 20;

// A prompt that was counted to its end, and does not fit the context.
struct ContextError : Error {
  ContextError(const std::string& message, int64_t prompt, int64_t answer)
      : Error(ErrorKind::context, message), prompt_tokens(prompt), answer_tokens(answer) {}

  int64_t prompt_tokens;
  int64_t answer_tokens;  // The room that the answer needs; 0 if the prompt alone is too long.
};

// A request that would not fit the memory budget even if it ran alone. After any other error of its kind, a later try
// may succeed.
struct TooLargeError : Error {
  explicit TooLargeError(const std::string& message) : Error(ErrorKind::memory, message) {}
};

}  // namespace gemlet
