#include "text/grammar/patterns/languages.h"

#include <fmt/format.h>

#include <algorithm>
#include <string>
#include <unordered_set>
#include <utility>

namespace gemlet::grammar {
namespace {

constexpr size_t kMaxStates = 50'000;
constexpr size_t kMapEntryBytes = 48;
constexpr char32_t kTextStart = kLastCodePoint + 1;  // In no set.

const CharSet& spellable_characters() {
  static const CharSet set = CharSet{{' ', 0xD7FF}, {0xE000, kLastCodePoint}} | CharSet::of(U"\b\f\n\r\t");
  return set;
}

// Fills in the classes that `sets` tell apart, and returns one member of each.
std::vector<char32_t> divide_into_classes(const std::vector<const CharSet*>& sets, Automaton& automaton,
                                          Effort& effort) {
  std::set<char32_t> starts = {0, kLastCodePoint + 1};
  for (const CharSet* set : sets) {
    effort.spend(20 * set->edges().size());
    starts.insert(set->edges().begin(), set->edges().end());
  }
  effort.spend(5 * starts.size() * sets.size() + 10'000);
  automaton.range_starts.assign(starts.begin(), starts.end());

  std::vector<char32_t> members;
  std::map<std::vector<bool>, uint32_t> classes;  // By the sets that they are in.
  for (size_t range = 0; range + 1 < starts.size(); ++range) {
    const char32_t first = automaton.range_starts[range];
    std::vector<bool> is_in;
    for (const CharSet* set : sets) is_in.push_back(set->has(first));
    const auto [entry, is_new] = classes.emplace(std::move(is_in), members.size());
    if (is_new) members.push_back(first);
    automaton.range_classes.push_back(entry->second);
    automaton.class_groups.resize(members.size());
    automaton.class_groups[entry->second] |= groups_within(first, automaton.range_starts[range + 1] - 1);
  }
  for (char32_t code = 0; code < automaton.ascii_classes.size(); ++code) {
    automaton.ascii_classes[code] = automaton.range_classes[automaton.range_of(code)];
  }
  return members;
}

}  // namespace

Languages::Languages(Effort& effort) : effort_(effort) {
  intern({Kind::any_of});
  intern({.kind = Kind::all_of, .has_empty = true});
}

Language Languages::append(Node node) {
  effort_.spend(50, 2 * (sizeof(Node) + node.parts.size() * sizeof(Language)) + kMapEntryBytes);
  nodes_.push_back(std::move(node));
  return static_cast<Language>(nodes_.size() - 1);
}

Language Languages::intern(Node node) {
  effort_.spend(40 + 4 * node.parts.size());
  if (const auto found = known_.find(node); found != known_.end()) return found->second;
  const Language language = append(node);
  known_.emplace(std::move(node), language);
  return language;
}

Language Languages::with_set(Kind kind, const CharSet& set, std::vector<Language> parts) {
  const auto [entry, is_new] = sets_.insert(set);
  effort_.spend(20 + set.edges().size(), is_new ? kMapEntryBytes + set.edges().size() * sizeof(char32_t) : 0);
  return intern({kind, &*entry, std::move(parts)});
}

// Parts are flattened and sorted, so that equal languages are mostly seen to be equal, and the states come to an end.
Language Languages::combine(Kind kind, const std::vector<Language>& parts) {
  const Language decisive = kind == Kind::any_of ? kAnyString : kNoString;
  Node node{kind};
  for (const Language part : parts) {
    if (part == decisive) return decisive;
    const Node& inner = nodes_[part];
    if (inner.kind == kind) {
      effort_.spend(4 * inner.parts.size());
      node.parts.insert(node.parts.end(), inner.parts.begin(), inner.parts.end());
    } else {
      node.parts.push_back(part);
    }
  }
  std::sort(node.parts.begin(), node.parts.end());
  node.parts.erase(std::unique(node.parts.begin(), node.parts.end()), node.parts.end());
  if (node.parts.empty()) return kind == Kind::any_of ? kNoString : kAnyString;
  if (node.parts.size() == 1) return node.parts[0];

  const auto has_empty = [&](Language part) { return nodes_[part].has_empty; };
  node.has_empty =
      kind == Kind::any_of ? std::ranges::any_of(node.parts, has_empty) : std::ranges::all_of(node.parts, has_empty);
  return intern(std::move(node));
}

Language Languages::all_but(Language language) {
  if (language == kNoString || language == kAnyString) return language == kNoString ? kAnyString : kNoString;
  const Node& node = nodes_[language];
  return node.kind == Kind::all_but ? node.parts[0] : intern({Kind::all_but, nullptr, {language}, !node.has_empty});
}

Language Languages::only(std::string_view text) {
  Language rest = all_but(with_set(Kind::character, CharSet::all(), {kAnyString}));
  const std::u32string codes = decode_utf8(text);
  for (auto code = codes.rbegin(); code != codes.rend(); ++code) {
    rest = with_set(Kind::character, {{*code, *code}}, {rest});
  }
  return rest;
}

Language Languages::containing(const Regex& regex) {
  const Regex skipped{.kind = Regex::Kind::repeat,
                      .parts = {{.kind = Regex::Kind::character, .set = CharSet::all()}},
                      .max = Regex::kUnbounded};
  Built built;
  const Language match = build(regex, kAnyString, kAnyString, built);
  if (!looks_behind_ && enter(match, ' ') == kNoString) return enter(match, kTextStart);  // It is anchored.
  return enter(build(skipped, match, match, built), kTextStart);
}

Language Languages::build(const Regex& regex, Language if_empty, Language otherwise, Built& built) {
  effort_.spend(40);
  if (const auto found = built.find({&regex, if_empty, otherwise}); found != built.end()) return found->second;
  effort_.spend(1, kMapEntryBytes);
  const Language language = build_once(regex, if_empty, otherwise, built);
  return built[{&regex, if_empty, otherwise}] = language;
}

// A match of `regex`, and then `if_empty` or `otherwise` according to whether that took a character. Telling the two
// apart keeps a loop such as (a*)* from going round without taking one.
Language Languages::build_once(const Regex& regex, Language if_empty, Language otherwise, Built& built) {
  const auto prepend = [&](const Regex& part) {
    if_empty = build(part, if_empty, otherwise, built);
    otherwise = build(part, otherwise, otherwise, built);
  };
  switch (regex.kind) {
    case Regex::Kind::character: return with_set(Kind::character, regex.set, {otherwise});
    case Regex::Kind::sequence: std::for_each(regex.parts.rbegin(), regex.parts.rend(), prepend); return if_empty;
    case Regex::Kind::choice: {
      std::vector<Language> options;
      for (const Regex& part : regex.parts) options.push_back(build(part, if_empty, otherwise, built));
      return any_of(options);
    }
    case Regex::Kind::ahead:
    case Regex::Kind::not_ahead: {
      const Language seen = build(regex.parts[0], kAnyString, kAnyString, built);
      return all_of({regex.kind == Regex::Kind::ahead ? seen : all_but(seen), if_empty});
    }
    case Regex::Kind::behind:
    case Regex::Kind::not_behind: {
      looks_behind_ |= regex.set.edges() != CharSet::all().edges();
      const Language seen = with_set(Kind::behind, regex.set, {});
      return all_of({regex.kind == Regex::Kind::behind ? seen : all_but(seen), if_empty});
    }
    case Regex::Kind::repeat: break;
  }

  Language more = kNoString;  // At least one of the optional rounds.
  if (regex.max == Regex::kUnbounded) {
    const Language loop = append({Kind::loop});
    more = build(regex.parts[0], kNoString, loop, built);
    const Language round = any_of({otherwise, more});
    nodes_[loop].parts = {round};
  } else {
    for (uint32_t round = regex.min; round < regex.max; ++round) {
      more = build(regex.parts[0], kNoString, any_of({otherwise, more}), built);
    }
  }
  if_empty = any_of({if_empty, more});
  otherwise = any_of({otherwise, more});
  for (uint32_t round = 0; round < regex.min; ++round) prepend(regex.parts[0]);
  return if_empty;
}

// `language` as it stands after the character `previous`.
Language Languages::enter(Language language, char32_t previous) {
  const Node& node = nodes_[language];
  if (node.kind == Kind::character) return language;
  if (node.kind == Kind::behind) return node.set->has(previous) ? kAnyString : kNoString;

  const uint64_t key = uint64_t{language} << 32 | (looks_behind_ || previous == kTextStart ? previous : 0);
  effort_.spend(5);
  if (const auto found = entered_.find(key); found != entered_.end()) return found->second;
  effort_.spend(20 + node.parts.size(), kMapEntryBytes);
  const Effort::Level level(effort_);
  std::vector<Language> parts;
  for (const Language part : node.parts) parts.push_back(enter(part, previous));
  const Language entered = node.kind == Kind::loop      ? parts[0]
                           : node.kind == Kind::all_but ? all_but(parts[0])
                                                        : combine(node.kind, parts);
  return entered_[key] = entered;
}

// What may follow `code` in `language`.
Language Languages::derive(Language language, char32_t code) {
  if (language == kNoString || language == kAnyString) return language;
  const Node& node = nodes_[language];
  effort_.spend(5);
  if (node.kind == Kind::character) return node.set->has(code) ? enter(node.parts[0], code) : kNoString;

  const Effort::Level level(effort_);
  if (node.kind == Kind::all_but) return all_but(derive(node.parts[0], code));
  effort_.spend(20);
  std::vector<Language> parts;
  parts.reserve(node.parts.size());
  for (const Language part : node.parts) parts.push_back(derive(part, code));
  return combine(node.kind, parts);
}

bool Languages::is_empty(Language language) {
  if (language == kNoString || nodes_[language].has_empty) return language == kNoString;
  if (const auto known = is_empty_.find(language); known != is_empty_.end()) return known->second;
  Automaton classes;
  const std::vector<char32_t> members = divide_into_classes(sets_within(language), classes, effort_);
  std::unordered_set<Language> seen = {language};
  for (std::vector<Language> waiting = {language}; !waiting.empty();) {
    const Language state = waiting.back();
    waiting.pop_back();
    effort_.spend(10 * members.size());
    for (const char32_t code : members) {
      const Language rest = derive(state, code);
      if (nodes_[rest].has_empty) return is_empty_[language] = false;
      if (seen.insert(rest).second) waiting.push_back(rest);
    }
  }
  return is_empty_[language] = true;
}

bool Languages::has(Language language, std::string_view text) {
  if (language == kAnyString) return true;
  effort_.spend(text.size());
  for (const char32_t code : decode_utf8(text)) language = derive(language, code);
  return nodes_[language].has_empty;
}

std::vector<const CharSet*> Languages::sets_within(Language language) {
  std::set<const CharSet*> sets = {&spellable_characters()};
  std::unordered_set<Language> seen = {language};
  for (std::vector<Language> waiting = {language}; !waiting.empty();) {
    const Node& node = nodes_[waiting.back()];
    waiting.pop_back();
    effort_.spend(20 + 5 * node.parts.size());
    if (node.set != nullptr) sets.insert(node.set);
    for (const Language part : node.parts) {
      if (seen.insert(part).second) waiting.push_back(part);
    }
  }
  return {sets.begin(), sets.end()};
}

std::shared_ptr<const Automaton> Languages::automaton(Language language) {
  if (const auto found = automata_.find(language); found != automata_.end()) return found->second;
  Automaton automaton;
  const std::vector<char32_t> members = divide_into_classes(sets_within(language), automaton, effort_);
  effort_.keep(sizeof(Automaton) + 8 * automaton.range_starts.size());

  std::vector<Language> states = {kNoString, language};
  std::unordered_map<Language, Automaton::State> numbers = {{kNoString, Automaton::kDead}};
  numbers.emplace(language, Automaton::kStart);
  for (size_t state = 0; state < states.size(); ++state) {
    if (states.size() > kMaxStates) throw PatternError(fmt::format("needs more than {} states", kMaxStates));
    effort_.spend(10 * members.size());
    effort_.keep(members.size() * sizeof(Automaton::State));
    automaton.accepts.push_back(nodes_[states[state]].has_empty);
    automaton.reads_non_ascii.push_back(false);
    for (size_t index = 0; index < members.size(); ++index) {
      const char32_t code = members[index];
      const Language rest = spellable_characters().has(code) ? derive(states[state], code) : kNoString;
      const auto [entry, is_new] = numbers.emplace(rest, states.size());
      if (is_new) states.push_back(rest);
      automaton.transitions.push_back(entry->second);
      if (rest != kNoString && (automaton.class_groups[index] & kNonAsciiGroups) != 0) {
        automaton.reads_non_ascii.back() = true;
      }
    }
  }
  return automata_[language] = std::make_shared<const Automaton>(std::move(automaton));
}

}  // namespace gemlet::grammar
