#include "text/grammar/matcher.h"

#include <algorithm>
#include <set>
#include <tuple>
#include <type_traits>
#include <utility>

namespace gemlet::grammar {
namespace {

// Finds the tokens of a trie that some reading takes, leaving a branch as soon as none does.
class TrieWalk {
 public:
  TrieWalk(const Grammar& grammar, TokenMask& mask) : grammar_(grammar), mask_(mask) {}

  void run(const TokenTrie& trie, const Readings& readings, size_t max_bytes = TokenTables::kMaxBytes) {
    max_bytes_ = max_bytes;
    if (!readings.empty()) visit(trie, 0, static_cast<uint32_t>(trie.size()), readings, 0);
  }

  size_t take_count() { return std::exchange(visited_, 0); }  // Of the nodes since the last call.

 private:
  void visit(const TokenTrie& trie, uint32_t first, uint32_t end, const Readings& readings, size_t depth) {
    for (uint32_t index = first; index < end; index = trie[index].end) {
      const TrieNode& node = trie[index];
      ++visited_;
      advance(grammar_, readings, node.byte, levels_[depth]);
      if (levels_[depth].empty()) continue;
      if (node.token != TrieNode::kNoToken) mask_.add(node.token);
      if (depth + 1 < max_bytes_) visit(trie, index + 1, node.end, levels_[depth], depth + 1);
    }
  }

  const Grammar& grammar_;
  TokenMask& mask_;
  std::array<Readings, TokenTables::kMaxBytes> levels_;
  size_t max_bytes_ = 0;
  size_t visited_ = 0;
};

// How many more characters a string or a quoted key can take.
uint32_t room_of(const Reading& reading) {
  const auto* string = std::get_if<InString>(&reading.place);
  return string != nullptr ? string->range.max - string->length : CountRange().max;
}

uint32_t shortfall(size_t demanded, uint32_t count) { return demanded > count ? demanded - count : 0; }

}  // namespace

Matcher::Matcher(const Grammar& grammar) : grammar_(&grammar) {
  groups_[none].push_back({.place = BeforeValue{grammar.root}});
}

// Readings multiply where a value may be one of several arrays or objects, which its first byte does not tell apart.
uint64_t Matcher::working_bytes(const Grammar& grammar, uint64_t mask_bytes) {
  constexpr size_t kUsualReadings = 8;
  constexpr uint64_t kBytesPerReading = 2 * sizeof(Reading) + 4 * sizeof(Frame);
  size_t readings = kUsualReadings;
  for (const Choice& choice : grammar.choices) {
    const auto count = [&]<class Form>(std::type_identity<Form>) -> size_t {
      return std::ranges::count_if(choice.rules,
                                   [](const Rule& rule) { return std::holds_alternative<Form>(rule.form); });
    };
    const size_t rivals =
        std::max({count(std::type_identity<ArrayRule>()), count(std::type_identity<ObjectRule>()), size_t{1}});
    readings = std::min(readings * rivals, kMaxReadings);
  }
  return readings * kBytesPerReading + (grammar.holds_strings ? StringMasks::kMaxKnown * mask_bytes : 0);
}

Matcher::Freedom Matcher::freedom_of(const Reading& reading) const {
  if (const auto* string = std::get_if<InString>(&reading.place)) {
    return string->character == CharacterState::complete ? in_string : none;
  }
  if (const auto* held = std::get_if<InHeldString>(&reading.place)) {
    if (!held->reader.is_between_characters() || held->awaits_colon) return none;
    return held->reader.is_bare() ? in_held_bare_key : in_held_string;
  }
  if (const auto* key = std::get_if<InExtraKey>(&reading.place)) {
    if (key->character != CharacterState::complete || key->awaits_colon) return none;
    return key->start == CharacterState::bare_key ? in_bare_key : in_string;
  }
  const bool may_start_bare = grammar_->notation == Notation::gemma && std::holds_alternative<BeforeKey>(reading.place);
  return may_start_bare && takes_free_key(*grammar_, *reading.frame) ? in_bare_key : none;
}

// Each group goes by itself, as in `add_allowed`, so that both drop the same readings if there are too many.
bool Matcher::push(std::string_view bytes) {
  Groups after;
  size_t count = 0;
  Readings next;
  for (Readings readings : groups_) {
    for (const char byte : bytes) {
      advance(*grammar_, readings, byte, next);
      readings.swap(next);
    }
    for (Reading& reading : readings) {
      if (++count <= kMaxReadings) after[freedom_of(reading)].push_back(std::move(reading));
    }
  }
  if (count > 0) groups_ = std::move(after);
  return count > 0;
}

bool Matcher::is_complete() const {
  return std::ranges::any_of(groups_[none], [](const Reading& reading) {
    return !reading.frame && std::holds_alternative<AfterValue>(reading.place);
  });
}

bool Matcher::is_stuck() const {
  if (is_complete()) return false;
  Readings next;
  for (int count = 0; count < 256; ++count) {
    for (const Readings& readings : groups_) {
      advance(*grammar_, readings, static_cast<uint8_t>('"' + count), next);  // The likelier bytes come first.
      if (!next.empty()) return false;
    }
  }
  return true;
}

// Strings under very many patterns at once would hold up every other reply. Past a limit, the later ones are only
// offered tokens of one byte, with which they can still say anything.
void Matcher::add_held(const TokenTables& tables, TokenMask& mask) const {
  constexpr size_t kMaxSteps = 3'000'000;
  std::set<std::tuple<const StringRule*, Automaton::State, uint32_t>> done;  // Many alternatives may share a string.
  TrieWalk walk(*grammar_, mask);
  Readings rest;
  size_t steps = 0;
  for (const Freedom group : {in_held_string, in_held_bare_key}) {
    for (const Reading& reading : groups_[group]) {
      if (steps > kMaxSteps) {
        rest.push_back(reading);
        continue;
      }
      walk.run(tables.not_plain, {reading});
      if (group == in_held_bare_key) walk.run(tables.not_key_parts, {reading});
      const StringReader& reader = std::get<InHeldString>(reading.place).reader;
      steps += walk.take_count() * (20 + reader.rival_count() / 16) + 50 * reader.rival_count();

      const auto key = std::tuple(&reader.rule(), reader.position().state, reader.position().length);
      if (done.contains(key)) continue;
      const std::vector<std::u32string_view> dead_ends = reader.dead_ends();
      if (dead_ends.empty()) done.insert(key);
      steps += string_masks_->add(reader.rule(), reader.position(), dead_ends, tables, mask);
    }
  }
  walk.run(tables.all, rest, /*max_bytes=*/1);
}

void Matcher::add_allowed(const TokenTables& tables, TokenMask& mask) const {
  TrieWalk walk(*grammar_, mask);
  walk.run(tables.all, groups_[none]);
  walk.run(tables.not_plain, groups_[in_string]);
  walk.run(tables.not_key_parts, groups_[in_bare_key]);

  if (!groups_[in_held_string].empty() || !groups_[in_held_bare_key].empty()) add_held(tables, mask);

  uint32_t room = 0;
  for (const Reading& reading : groups_[in_string]) room = std::max(room, room_of(reading));
  if (room > 0) mask.add(tables.plain[std::min(room, TokenTables::kMaxPlainCharacters)]);

  if (groups_[in_bare_key].empty()) return;
  const auto has_begun = [](const Reading& reading) { return std::holds_alternative<InExtraKey>(reading.place); };
  mask.add(std::ranges::any_of(groups_[in_bare_key], has_begun) ? tables.key_parts : tables.key_starts);
}

bool Matcher::is_far_from_limits() const {
  const auto is_far = [](const Reading& reading) {
    const auto* string = std::get_if<InString>(&reading.place);
    return string != nullptr && string->length >= string->range.min && room_of(reading) >= TokenTables::kMaxBytes;
  };
  const auto is_empty = [&](Freedom group) { return groups_[group].empty(); };
  return std::ranges::all_of(std::array{none, in_bare_key, in_held_string, in_held_bare_key}, is_empty) &&
         std::ranges::all_of(groups_[in_string], is_far);
}

uint64_t Matcher::debt() const {
  uint64_t hash = 0;
  const auto add = [&](uint64_t owed) { hash = (hash + owed + 1) * 0x9E3779B97F4A7C15; };
  for (const Readings& readings : groups_) {
    for (const Reading& reading : readings) {
      if (const auto* word = std::get_if<InWord>(&reading.place)) add(word->size);
      if (const auto* string = std::get_if<InString>(&reading.place)) add(shortfall(string->range.min, string->length));
      if (const auto* held = std::get_if<InHeldString>(&reading.place)) {
        add(held->reader.rule().least_length(held->reader.position()) - held->reader.position().length);
      }
      for (const Frame* frame = reading.frame.get(); frame != nullptr; frame = frame->outer.get()) {
        const ArrayRule* array = frame->array;
        add(array != nullptr ? shortfall(std::max<size_t>(array->count.min, array->items.size() - 1), frame->count)
                             : frame->count);  // No key comes twice.
      }
    }
  }
  return hash;
}

}  // namespace gemlet::grammar
