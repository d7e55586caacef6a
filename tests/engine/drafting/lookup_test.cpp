#include <gtest/gtest.h>

#include <random>

#include "engine/drafting/lookup_drafter.h"

namespace gemlet {
namespace {

using Tokens = std::vector<int32_t>;

Tokens drafts_for(const Tokens& tokens, int most = 7) {
  Tokens drafts;
  continue_by_lookup(tokens, most, drafts);
  return drafts;
}

TEST(Lookup, NeedsAMatchOfTwo) {
  for (const Tokens& tokens : {Tokens{}, {1}, {1, 1}, {1, 2, 3}, {1, 2, 3, 2}}) EXPECT_EQ(drafts_for(tokens), Tokens{});
  EXPECT_EQ(drafts_for({1, 2, 3, 4, 5, 1, 2}), (Tokens{3, 4}));
}

TEST(Lookup, PrefersTheLongerMatchAndThenTheLater) {
  EXPECT_EQ(drafts_for({1, 2, 3, 7, 0, 2, 3, 8, 1, 2, 3}, 1), Tokens{7});
  EXPECT_EQ(drafts_for({2, 3, 7, 0, 2, 3, 8, 1, 2, 3}, 1), Tokens{8});
}

TEST(Lookup, GoesRoundAShortLoop) { EXPECT_EQ(drafts_for({1, 2, 1, 2, 1, 2, 1}), (Tokens{2, 1, 2, 1, 2})); }

// Tries each length of ending in turn, with the library's search.
Tokens slow_drafts(Tokens tokens, int most) {
  const Tokens earlier(tokens.begin(), tokens.end() - 1);
  for (int length = std::min<int>(16, std::ssize(earlier)); length >= 2; --length) {
    const auto found = std::find_end(earlier.begin(), earlier.end(), tokens.end() - length, tokens.end());
    if (found == earlier.end()) continue;
    const int count = std::min(most, length);
    for (int i = 0; i < count; ++i) tokens.push_back(tokens[found - earlier.begin() + length + i]);
    return {tokens.end() - count, tokens.end()};
  }
  return {};
}

TEST(Lookup, AgreesWithAPlainSearch) {
  std::mt19937 random(1);
  for (int trial = 0; trial < 2000; ++trial) {
    Tokens tokens(1 + random() % 80);
    const uint32_t kinds = 1 + random() % 5;
    for (int32_t& token : tokens) token = static_cast<int32_t>(random() % kinds);
    const int most = 1 + trial % 7;
    ASSERT_EQ(drafts_for(tokens, most), slow_drafts(tokens, most)) << ::testing::PrintToString(tokens);
  }
}

}  // namespace
}  // namespace gemlet
