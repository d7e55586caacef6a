#include "text/grammar/token_tables.h"

#include <algorithm>
#include <bit>
#include <bitset>
#include <optional>
#include <utility>

#include "base/fail.h"
#include "text/grammar/characters.h"
#include "text/grammar/notation.h"
#include "text/markers.h"

namespace gemlet::grammar {
namespace {

// How many characters `bytes` has, if each is whole, needs no escape, and can follow `start`.
std::optional<uint32_t> count_plain(std::string_view bytes, CharacterState start) {
  uint32_t count = 0;
  CharacterState state = CharacterState::complete;
  for (const char byte : bytes) {
    state = next_state(state == CharacterState::complete ? start : state, byte);
    if (state == CharacterState::refused || byte == '\\') return std::nullopt;
    if (state == CharacterState::complete) ++count;
  }
  return state == CharacterState::complete ? std::optional(count) : std::nullopt;
}

// How many nodes a token has in common with the one before. Its last is always its own, so that a byte piece and the
// character that it spells become siblings.
size_t shared_nodes(std::string_view previous, std::string_view bytes) {
  return std::mismatch(bytes.begin(), bytes.end() - 1, previous.begin(), previous.end()).first - bytes.begin();
}

TokenTrie build_trie(const StringList& spellings, std::vector<int32_t> ids) {
  std::ranges::sort(ids, {}, [&](int32_t id) { return spellings[id]; });
  const auto shared_at = [&](size_t index) {
    return index == 0 ? 0 : shared_nodes(spellings[ids[index - 1]], spellings[ids[index]]);
  };
  size_t nodes = 0;
  for (size_t index = 0; index < ids.size(); ++index) nodes += spellings[ids[index]].size() - shared_at(index);

  TokenTrie trie;
  trie.reserve(nodes);
  std::vector<size_t> path;  // The nodes of the previous token.
  const auto retreat_to = [&](size_t depth) {
    for (; path.size() > depth; path.pop_back()) trie[path.back()].end = static_cast<uint32_t>(trie.size());
  };
  for (size_t index = 0; index < ids.size(); ++index) {
    retreat_to(shared_at(index));
    for (const uint8_t byte : spellings[ids[index]].substr(path.size())) {
      path.push_back(trie.size());
      trie.push_back({.token = TrieNode::kNoToken, .byte = byte});
    }
    trie.back().token = ids[index];
  }
  retreat_to(0);
  return trie;
}

// Otherwise a grammar could come to a place where no token fits.
void check_bytes(const Tokenizer& tokenizer, const StringList& spellings) {
  std::bitset<256> spelled;
  for (size_t id = 0; id < spellings.size(); ++id) {
    if (spellings[id].size() == 1) spelled.set(static_cast<uint8_t>(spellings[id][0]));
  }
  spelled.set(static_cast<uint8_t>(kQuoteByte));
  if (!spelled.all()) {
    fail(ErrorKind::model, "{} lacks some byte pieces, which schemas and tools need. Use a Gemma 4 tokenizer.",
         tokenizer.source().string());
  }
}

}  // namespace

void TokenMask::add(const TokenMask& other) {
  for (size_t word = 0; word < words_.size(); ++word) words_[word] |= other.words_[word];
}

void TokenMask::remove(const TokenMask& other) {
  for (size_t word = 0; word < words_.size(); ++word) words_[word] &= ~other.words_[word];
}

void TokenMask::clear() { std::ranges::fill(words_, 0); }

std::string bytes_of(const Tokenizer& tokenizer, int32_t id) {
  std::string bytes;
  tokenizer.append_bytes(id, bytes);
  if (tokenizer.is_marker(id)) return bytes == kQuote ? std::string{kQuoteByte} : std::string();
  const bool is_usable = bytes.size() <= TokenTables::kMaxBytes && bytes.find(kQuoteByte) == std::string::npos;
  return is_usable ? bytes : std::string();
}

TokenTables::TokenTables(const Tokenizer& tokenizer)
    : plain(kMaxPlainCharacters + 1, TokenMask(tokenizer.size())),
      key_parts(tokenizer.size()),
      key_starts(tokenizer.size()),
      tokenizer_(tokenizer) {
  StringList spellings;
  std::vector<int32_t> all_ids;
  std::vector<int32_t> not_plain_ids;
  std::vector<int32_t> not_key_ids;
  for (int32_t id = 0; id < tokenizer.size(); ++id) {
    const std::string bytes = bytes_of(tokenizer, id);
    spellings.push_back(bytes);
    if (bytes.empty()) continue;
    all_ids.push_back(id);

    const std::optional<uint32_t> characters = count_plain(bytes, CharacterState::json_string);
    const bool is_plain = characters.has_value() && *characters <= kMaxPlainCharacters;
    is_plain ? plain[*characters].add(id) : not_plain_ids.push_back(id);
    count_plain(bytes, CharacterState::bare_key) ? key_parts.add(id) : not_key_ids.push_back(id);
    if (key_parts.has(id) && bytes[0] != ' ') key_starts.add(id);
  }
  check_bytes(tokenizer, spellings);

  for (size_t most = 1; most < plain.size(); ++most) plain[most].add(plain[most - 1]);
  all = build_trie(spellings, std::move(all_ids));
  not_plain = build_trie(spellings, std::move(not_plain_ids));
  not_key_parts = build_trie(spellings, std::move(not_key_ids));
}

const TokenGroups& TokenTables::groups() const {
  std::call_once(once_, [&] {
    groups_ = {.having = std::vector(kCharGroups, TokenMask(tokenizer_.size())),
               .by_node = std::vector<CharGroups>(all.size())};
    for (size_t index = all.size(); index-- > 0;) {  // Children come after their parent.
      const TrieNode& node = all[index];
      CharGroups& groups = groups_.by_node[index];
      if (node.token != TrieNode::kNoToken && plain.back().has(node.token)) {
        for (const char32_t code : decode_utf8(bytes_of(tokenizer_, node.token))) groups |= groups_within(code, code);
      }
      for (CharGroups rest = groups; rest != 0; rest &= rest - 1) {
        groups_.having[std::countr_zero(rest)].add(node.token);
        ++groups_.counts[std::countr_zero(rest)];
      }
      for (size_t child = index + 1; child < node.end; child = all[child].end) groups |= groups_.by_node[child];
    }
  });
  return groups_;
}

}  // namespace gemlet::grammar
