#pragma once

#include <fmt/format.h>

#include <algorithm>
#include <set>
#include <string>
#include <utility>
#include <vector>

#include "text/tokenizer.h"

namespace gemlet {

using Merges = std::vector<std::pair<std::string, std::string>>;
using Ids = std::vector<int32_t>;

inline const std::vector<std::string> kChatMarkers = {
    "<eos>",        "<bos>",        "<|turn>",          "<turn|>",          "<|think|>",
    "<|channel>",   "<channel|>",   "<|tool>",          "<tool|>",          "<|\"|>",
    "<|tool_call>", "<tool_call|>", "<|tool_response>", "<tool_response|>", "<|image|>"};

inline const Merges kSmallMerges = {{"\n", "\n"}, {"▁", "▁"},  {"a", "a"},   {"b", "c"},  {"a", "b"}, {"▁", "a"},
                                    {"aa", "aa"}, {"ab", "a"}, {"▁a", "bc"}, {"\n", "Q"}, {"é", "é"}, {"t", "h"}};

// The 256 byte pieces, each with its byte as its id; then the markers, printable ASCII and whatever the merges need.
inline Vocabulary small_vocabulary(const Merges& merges = kSmallMerges,
                                   const std::vector<std::string>& markers = kChatMarkers) {
  Vocabulary vocabulary{.source = "small.json"};
  for (int byte = 0; byte < 256; ++byte) vocabulary.pieces.push_back(fmt::format("<0x{:02X}>", byte));
  for (const std::string& marker : markers) {
    vocabulary.added_tokens.push_back({static_cast<int32_t>(vocabulary.pieces.size())});
    vocabulary.pieces.push_back(marker);
  }
  std::set<std::string> pieces = {"▁", "\n"};
  for (char c = '!'; c <= '~'; ++c) pieces.insert({c});
  for (const auto& [left, right] : merges) {
    pieces.insert({left, right, left + right});
    vocabulary.merge_lefts.push_back(left);
    vocabulary.merge_rights.push_back(right);
  }
  for (const std::string& piece : pieces) vocabulary.pieces.push_back(piece);
  return vocabulary;
}

inline const Tokenizer& small_tokenizer() {
  static const Tokenizer tokenizer(small_vocabulary());
  return tokenizer;
}

inline Ids ids_of(const Tokenizer& tokenizer, const std::vector<std::string>& pieces) {
  Ids ids;
  for (const std::string& piece : pieces) ids.push_back(tokenizer.find(piece).value());
  return ids;
}

// Byte-pair encoding as it is defined: apply the best merge that fits anywhere, at its first place, and start again.
inline std::vector<std::string> merge_naively(const Merges& merges, std::vector<std::string> pieces) {
  for (auto merge = merges.begin(); merge != merges.end();) {
    const auto fits = [&](const auto& left, const auto& right) {
      return left == merge->first && right == merge->second;
    };
    const auto place = std::adjacent_find(pieces.begin(), pieces.end(), fits);
    if (place == pieces.end()) {
      ++merge;
      continue;
    }
    *place += merge->second;
    pieces.erase(place + 1);
    merge = merges.begin();
  }
  return pieces;
}

}  // namespace gemlet
