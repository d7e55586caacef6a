#include "text/grammar/string_masks.h"

#include <algorithm>
#include <array>
#include <bit>
#include <vector>

namespace gemlet::grammar {
namespace {

// Whether the limits on a string's length rule out no token from here on.
bool is_length_free(const StringRule& rule, StringPosition at) {
  const uint64_t longest = uint64_t{at.length} + TokenTables::kMaxPlainCharacters + rule.automaton().accepts.size();
  return at.length >= rule.length().min && longest <= rule.length().max;
}

// A token whose characters are all of these groups fits just if it has no more than `room` of them.
struct Uniform {
  CharGroups groups = 0;
  uint32_t room = 0;
};

// A pattern such as ^[a-z ]{1,20}$ takes any characters of some groups up to a number, and none after that. This finds
// the number, or else gives 0.
uint32_t uniform_room(const StringRule& rule, StringPosition at, CharGroups groups, size_t& steps) {
  constexpr size_t kMaxStatesAtOnce = 32;
  constexpr size_t kMaxTransitionsAtOnce = 2048;
  const Automaton& automaton = rule.automaton();
  std::vector<Automaton::State> states = {at.state};
  std::vector<Automaton::State> after;
  for (uint32_t room = 0; room < TokenTables::kMaxPlainCharacters; ++room) {
    const size_t transitions = states.size() * automaton.classes();
    if (states.size() > kMaxStatesAtOnce || transitions > kMaxTransitionsAtOnce) return 0;
    steps += transitions;
    bool refuses_some = false;
    after.clear();
    for (const Automaton::State state : states) {
      for (size_t index = 0; index < automaton.classes(); ++index) {
        if ((automaton.class_groups[index] & groups) == 0) continue;
        const Automaton::State next = automaton.by_class(state, index);
        if (!rule.is_viable({next, at.length + room + 1})) {
          refuses_some = true;
        } else if (std::find(after.begin(), after.end(), next) == after.end()) {
          after.push_back(next);
        }
      }
    }
    if (after.empty()) return room;
    if (refuses_some) return 0;
    std::sort(after.begin(), after.end());
    if (after == states && is_length_free(rule, at)) break;
    states.swap(after);
  }
  return TokenTables::kMaxPlainCharacters;
}

// The groups that `automaton` never tells apart, with those that most tokens have first.
std::vector<CharGroups> bundle_groups(const Automaton& automaton, const TokenGroups& tokens) {
  std::vector<std::pair<uint32_t, CharGroups>> counted;
  for (CharGroups left = ~CharGroups{0}; left != 0; left &= ~counted.back().second) {
    const CharGroups first = CharGroups{1} << std::countr_zero(left);
    CharGroups bundle = left;
    for (const CharGroups groups : automaton.class_groups) bundle &= (groups & first) != 0 ? groups : ~groups;
    uint32_t count = 0;
    for (CharGroups rest = bundle; rest != 0; rest &= rest - 1) count += tokens.counts[std::countr_zero(rest)];
    counted.emplace_back(count, bundle);
  }
  std::sort(counted.rbegin(), counted.rend());
  std::vector<CharGroups> bundles;
  for (const auto& entry : counted) bundles.push_back(entry.second);
  return bundles;
}

// Under ^(?!.*password).*$ every token without a "w" fits, and so does every one without a "d". Each round takes as
// many groups as it can, starting with those that the rounds before had to leave out.
std::vector<Uniform> find_uniforms(const StringRule& rule, StringPosition at, const TokenGroups& tokens,
                                   size_t& steps) {
  constexpr size_t kRounds = 4;
  std::vector<CharGroups> bundles = bundle_groups(rule.automaton(), tokens);
  steps += bundles.size() * rule.automaton().classes();
  std::erase_if(bundles, [&](CharGroups bundle) { return uniform_room(rule, at, bundle, steps) == 0; });

  std::vector<Uniform> found;
  while (found.size() < kRounds && !bundles.empty()) {
    Uniform uniform;
    for (const CharGroups bundle : bundles) {
      const uint32_t room = uniform_room(rule, at, uniform.groups | bundle, steps);
      if (room > 0) uniform = {uniform.groups | bundle, room};
    }
    if (std::ranges::count(found, uniform.groups, &Uniform::groups) > 0) break;
    found.push_back(uniform);
    const auto is_left_out = [&](CharGroups bundle) { return (bundle & uniform.groups) == 0; };
    if (std::stable_partition(bundles.begin(), bundles.end(), is_left_out) == bundles.begin()) break;
  }
  return found;
}

// Tries the plain tokens that none of `uniforms` speaks of. They are whole characters of valid UTF-8.
void walk_the_rest(const StringRule& rule, StringPosition at, std::span<const Uniform> uniforms,
                   const TokenTables& tables, TokenMask& mask, size_t& steps) {
  struct Level {
    uint32_t end;
    StringPosition at;
    char32_t code = 0;
    int bytes_to_come = 0;
  };
  const TokenTrie& trie = tables.all;
  const std::vector<CharGroups>& groups = tables.groups().by_node;
  const Automaton& automaton = rule.automaton();
  const auto is_settled = [&](CharGroups below) {
    return below == 0 || std::any_of(uniforms.begin(), uniforms.end(),
                                     [below](const Uniform& uniform) { return (below & ~uniform.groups) == 0; });
  };
  std::array<Level, 4 * TokenTables::kMaxPlainCharacters + 1> path;
  path[0] = {static_cast<uint32_t>(trie.size()), at};
  size_t depth = 0;
  for (uint32_t index = 0; index < trie.size(); ++steps) {
    while (path[depth].end == index) --depth;
    const TrieNode& node = trie[index];
    Level level = path[depth];
    if (is_settled(groups[index]) || (node.byte >= 0x80 && !automaton.reads_non_ascii[level.at.state])) {
      index = node.end;
      continue;
    }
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
      level.at = {automaton.next(level.at.state, level.code), level.at.length + 1};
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

TokenMask fitting_tokens(const StringRule& rule, StringPosition at, const TokenTables& tables, size_t& steps) {
  TokenMask mask = tables.plain[0];  // Which is empty.
  const std::vector<Uniform> uniforms = find_uniforms(rule, at, tables.groups(), steps);
  for (const Uniform& uniform : uniforms) {
    TokenMask tokens = tables.plain[uniform.room];
    for (CharGroups rest = ~uniform.groups; rest != 0; rest &= rest - 1) {
      tokens.remove(tables.groups().having[std::countr_zero(rest)]);
    }
    mask.add(tokens);
    steps += (2 + std::popcount(~uniform.groups)) * mask.words().size() / 8;
  }
  walk_the_rest(rule, at, uniforms, tables, mask, steps);
  return mask;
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

size_t StringMasks::add(const StringRule& rule, StringPosition at, std::span<const std::u32string_view> dead_ends,
                        const TokenTables& tables, TokenMask& mask) {
  std::vector<int32_t> dead;
  for (const std::u32string_view text : dead_ends) {
    find_tokens(tables.all, 0, static_cast<uint32_t>(tables.all.size()), encode_utf8(text), dead);
  }
  std::erase_if(dead, [&](int32_t id) { return mask.has(id); });  // Another reading takes them.

  size_t steps = 100 * dead_ends.size() + mask.words().size() / 4;
  if (is_length_free(rule, at)) {
    const std::pair key(&rule, at.state);
    if (!known_.contains(key)) {
      if (known_.size() == kMaxKnown) known_.clear();
      known_.emplace(key, fitting_tokens(rule, at, tables, steps));
    }
    mask.add(known_.at(key));
  } else {
    mask.add(fitting_tokens(rule, at, tables, steps));
  }
  for (const int32_t id : dead) mask.remove(id);
  return steps;
}

}  // namespace gemlet::grammar
