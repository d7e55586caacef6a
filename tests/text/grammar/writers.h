// Stand-ins for a model, which write under a Guide.
#pragma once

#include <algorithm>
#include <bit>
#include <random>
#include <stdexcept>
#include <vector>

#include "text/guide.h"
#include "text/markers.h"
#include "text/reply_parser.h"

namespace gemlet {

inline bool is_allowed(const Allowed& allowed, int32_t id) {
  if (allowed.bits.empty()) return std::ranges::count(allowed.banned, id) == 0;
  return id / 64 < std::ssize(allowed.bits) && (allowed.bits[id / 64] >> id % 64 & 1) != 0;
}

// Pushes `ids` for as long as they are allowed, and returns whether all were.
inline bool write_all(Guide& guide, const std::vector<int32_t>& ids) {
  return std::ranges::all_of(ids, [&](int32_t id) {
    if (!is_allowed(guide.allowed(), id)) return false;
    guide.push(id);
    return true;
  });
}

// Any allowed token is as likely as any other, much as with random weights.
inline int32_t pick_at_random(const Allowed& allowed, int tokens, std::mt19937& random) {
  for (int attempt = 0; attempt < 20 || allowed.bits.empty(); ++attempt) {
    if (const auto id = static_cast<int32_t>(random() % tokens); is_allowed(allowed, id)) return id;
  }
  std::vector<int32_t> ids;
  for (size_t index = 0; index < allowed.bits.size(); ++index) {
    for (uint64_t word = allowed.bits[index]; word != 0; word &= word - 1) {
      ids.push_back(static_cast<int32_t>(index * 64) + std::countr_zero(word));
    }
  }
  if (ids.empty()) throw std::logic_error("no token is allowed");
  return ids[random() % ids.size()];
}

struct Written {
  std::vector<int32_t> ids;  // Without the stop token.
  bool finished = false;
};

// Tokens that bring values to an end, and a few others, so that values often come out the same.
inline std::vector<int32_t> favourite_tokens(const Tokenizer& tokenizer) {
  std::vector<int32_t> ids = stop_markers(tokenizer);
  for (const char* piece : {"\"", "<|\"|>", "}", "]", ",", ":", "@", ".", "a", "b", "0", "1"}) {
    ids.push_back(tokenizer.find(piece).value());
  }
  return ids;
}

// Three times in four it picks among the `favourites`, if any is allowed.
inline Written write_at_random(Guide& guide, const Tokenizer& tokenizer, uint32_t seed, int max_tokens,
                               const std::vector<int32_t>& favourites = {}) {
  const std::vector<int32_t> stops = stop_markers(tokenizer);
  std::mt19937 random(seed);
  Written written;
  while (std::ssize(written.ids) < max_tokens && !written.finished && !guide.looping()) {
    const Allowed allowed = guide.allowed();
    std::vector<int32_t> liked = favourites;
    std::erase_if(liked, [&](int32_t id) { return !is_allowed(allowed, id); });
    const int32_t id = !liked.empty() && random() % 4 != 0 ? liked[random() % liked.size()]
                                                           : pick_at_random(allowed, tokenizer.size(), random);
    guide.push(id);
    written.finished = std::ranges::count(stops, id) > 0;
    if (!written.finished) written.ids.push_back(id);
  }
  return written;
}

struct Parsed {
  std::string text;
  std::vector<ToolCall> calls;
};

inline Parsed parse_reply(const Tokenizer& tokenizer, const std::vector<int32_t>& ids) {
  ReplyParser parser(tokenizer, {}, /*has_tools=*/true);
  Parsed parsed;
  const auto add = [&](const ReplyPart& part) {
    parsed.text += part.text;
    if (part.call) parsed.calls.push_back(*part.call);
  };
  for (const int32_t id : ids) add(parser.push(id));
  add(parser.finish());
  return parsed;
}

}  // namespace gemlet
