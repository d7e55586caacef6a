// What a Request may ask for.
#pragma once

#include <array>

namespace gemlet {

inline constexpr std::array kImageTokenBudgets{70, 140, 280, 560, 1120};  // For Media::tokens.
inline constexpr int kMostTopLogprobs = 20;

}  // namespace gemlet
