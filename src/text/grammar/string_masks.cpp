#include "text/grammar/string_masks.h"

#include <algorithm>
#include <array>
#include <bit>
#include <optional>
#include <vector>

namespace gemlet::grammar {
namespace {

// A pattern such as ^[a-z ]{1,20}$ takes any characters of some kinds up to a number, and none after that. This finds
// the number if there is one, and then a slice needs no walk.
std::optional<uint32_t> uniform_room(const StringRule& rule, StringPosition at, CharKinds kinds, size_t& steps) {
  constexpr size_t kMaxStatesAtOnce = 32;
  constexpr size_t kMaxTransitionsAtOnce = 2048;
  const Automaton& automaton = rule.automaton();
  std::vector<Automaton::State> states = {at.state};
  std::vector<Automaton::State> after;
  for (uint32_t room = 0; room < TokenTables::kMaxPlainCharacters; ++room) {
    const size_t transitions = states.size() * automaton.classes();
    if (states.size() > kMaxStatesAtOnce || transitions > kMaxTransitionsAtOnce) return std::nullopt;
    steps += transitions;
    bool refuses_some = false;
    after.clear();
    for (const Automaton::State state : states) {
      for (size_t index = 0; index < automaton.classes(); ++index) {
        if ((automaton.class_kinds[index] & kinds) == 0) continue;
        const Automaton::State next = automaton.by_class(state, index);
        if (!rule.is_viable({next, at.length + room + 1})) {
          refuses_some = true;
        } else if (std::find(after.begin(), after.end(), next) == after.end()) {
          after.push_back(next);
        }
      }
    }
    if (after.empty()) return room;
    if (refuses_some) return std::nullopt;
    states.swap(after);
  }
  return TokenTables::kMaxPlainCharacters;
}

// The tokens of a slice are whole characters of valid UTF-8.
void walk_slice(const StringRule& rule, StringPosition at, const TokenTrie& trie, TokenMask& mask, size_t& steps) {
  struct Level {
    uint32_t end;
    StringPosition at;
    char32_t code = 0;
    int bytes_to_come = 0;
  };
  std::array<Level, 4 * TokenTables::kMaxPlainCharacters + 1> path;
  path[0] = {static_cast<uint32_t>(trie.size()), at};
  size_t depth = 0;
  for (uint32_t index = 0; index < trie.size(); ++steps) {
    while (path[depth].end == index) --depth;
    const TrieNode& node = trie[index];
    Level level = path[depth];
    level.end = node.end;
    if (level.bytes_to_come > 0) {
      level.code = level.code << 6 | (node.byte & 0x3F);
      --level.bytes_to_come;
    } else {
      const int size = std::countl_one(static_cast<uint8_t>(node.byte));
      level.code = node.byte & 0x7F >> size;
      level.bytes_to_come = std::max(size - 1, 0);
    }
    if (level.bytes_to_come == 0) {
      level.at = {rule.automaton().next(level.at.state, level.code), level.at.length + 1};
      if (!rule.is_viable(level.at)) {
        index = node.end;
        continue;
      }
      if (node.token != TrieNode::kNoToken) mask.add(node.token);
    }
    path[++depth] = level;
    ++index;
  }
}

// There may be two: a byte piece, and the character that it spells.
void find_tokens(const TokenTrie& trie, uint32_t first, uint32_t end, std::string_view bytes,
                 std::vector<int32_t>& ids) {
  for (uint32_t index = first; index < end; index = trie[index].end) {
    if (trie[index].byte != static_cast<uint8_t>(bytes[0])) continue;
    if (bytes.size() > 1) {
      find_tokens(trie, index + 1, trie[index].end, bytes.substr(1), ids);
    } else if (trie[index].token != TrieNode::kNoToken) {
      ids.push_back(trie[index].token);
    }
  }
}

}  // namespace

size_t add_plain_tokens(const StringRule& rule, StringPosition at, std::span<const std::u32string_view> dead_ends,
                        const TokenTables& tables, TokenMask& mask) {
  std::vector<int32_t> dead;
  for (const std::u32string_view text : dead_ends) {
    find_tokens(tables.all, 0, static_cast<uint32_t>(tables.all.size()), encode_utf8(text), dead);
  }
  std::erase_if(dead, [&](int32_t id) { return mask.has(id); });  // Another reading takes them.

  size_t steps = 100 * dead_ends.size();
  for (const TokenSlice& slice : tables.slices()) {
    if (const std::optional<uint32_t> room = uniform_room(rule, at, slice.kinds, steps)) {
      if (*room == 0) continue;
      mask.add_common(slice.tokens, tables.plain[*room]);
      steps += mask.words().size() / 4;
    } else {
      walk_slice(rule, at, slice.trie, mask, steps);
    }
  }
  for (const int32_t id : dead) mask.remove(id);
  return steps;
}

}  // namespace gemlet::grammar
