#pragma once

#include <algorithm>
#include <cstdint>
#include <span>

namespace gemlet {

// What a position of a prompt holds: a token's id, or for a slot, a hash of its picture or sound and its place there.
// The first key is salted with the adapter, so that prompts with different ones have no beginning in common.
using TokenKey = uint64_t;
using TokenKeys = std::span<const TokenKey>;
constexpr TokenKey kMediaBit = TokenKey{1} << 63;

inline int shared_length(TokenKeys a, TokenKeys b) {
  return static_cast<int>(std::ranges::mismatch(a, b).in1 - a.begin());
}

}  // namespace gemlet
