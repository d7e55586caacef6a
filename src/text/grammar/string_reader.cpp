#include "text/grammar/string_reader.h"

#include <bit>
#include <utility>

namespace gemlet::grammar {
namespace {

using Rivals = StringReader::Rivals;

// The search below recurs once for each character. A longer rival is only noticed when the string ends.
constexpr size_t kMaxRivalLength = 256;

constexpr std::string_view kEscapeLetters = "\"\\bfnrt";
constexpr std::string_view kEscapedCharacters = "\"\\\b\f\n\r\t";

Rivals rivals_after(const Rivals& rivals, char32_t code) {
  Rivals rest;
  for (const std::u32string_view rival : rivals) {
    if (rival.starts_with(code)) rest.push_back(rival.substr(1));
  }
  return rest;
}

bool can_be_new(const StringRule& rule, StringPosition at, const Rivals& rivals);

// Whether some character from `first` to `last` leads on to an end that is none of the rivals.
bool leads_on(const StringRule& rule, StringPosition at, const Rivals& rivals, char32_t first, char32_t last) {
  const Automaton& automaton = rule.automaton();
  for (size_t range = automaton.range_of(first); automaton.range_starts[range] <= last; ++range) {
    const StringPosition next{automaton.by_class(at.state, automaton.range_classes[range]), at.length + 1};
    if (!rule.is_viable(next)) continue;
    const char32_t end = std::min<char32_t>(last + 1, automaton.range_starts[range + 1]);
    for (char32_t code = std::max(first, automaton.range_starts[range]); code < end; ++code) {
      if (can_be_new(rule, next, rivals_after(rivals, code))) return true;
    }
  }
  return false;
}

// `at` must be viable.
bool can_be_new(const StringRule& rule, StringPosition at, const Rivals& rivals) {
  if (rivals.empty() || (rule.may_end(at) && std::ranges::count(rivals, std::u32string_view()) == 0)) return true;
  return leads_on(rule, at, rivals, 0, kLastCodePoint);
}

// From each state to one that accepts, or `never`.
std::vector<uint32_t> distances_to_end(const Automaton& automaton, uint32_t never) {
  const size_t states = automaton.accepts.size();
  std::vector<std::vector<Automaton::State>> sources(states);
  std::vector<uint32_t> distances(states, never);
  std::vector<Automaton::State> reached;
  for (Automaton::State state = 0; state < states; ++state) {
    for (size_t index = 0; index < automaton.classes(); ++index) {
      std::vector<Automaton::State>& into = sources[automaton.by_class(state, index)];
      if (into.empty() || into.back() != state) into.push_back(state);
    }
    if (automaton.accepts[state]) distances[reached.emplace_back(state)] = 0;
  }
  for (size_t next = 0; next < reached.size(); ++next) {
    for (const Automaton::State source : sources[reached[next]]) {
      if (distances[source] != never) continue;
      distances[source] = distances[reached[next]] + 1;
      reached.push_back(source);
    }
  }
  return distances;
}

}  // namespace

StringRule::StringRule(std::shared_ptr<const Automaton> automaton, CountRange length, bool has_pattern, Effort& effort)
    : automaton_(std::move(automaton)), length_(length), has_pattern_(has_pattern) {
  const size_t states = automaton_->accepts.size();
  effort.spend(40 * states + 2 * automaton_->transitions.size());
  effort.keep(states * sizeof(uint32_t));
  excess_ = distances_to_end(*automaton_, kNever);
  for (; rows_ <= length.min; ++rows_) {
    effort.spend(20 + automaton_->transitions.size());
    const uint32_t* previous = &excess_[excess_.size() - states];
    std::vector<uint32_t> row(states, kNever);
    for (Automaton::State state = 0; state < states; ++state) {
      for (size_t index = 0; index < automaton_->classes(); ++index) {
        row[state] = std::min(row[state], previous[automaton_->by_class(state, index)]);
      }
    }
    if (std::equal(row.begin(), row.end(), previous)) break;
    effort.keep(states * sizeof(uint32_t));
    excess_.insert(excess_.end(), row.begin(), row.end());
  }
}

StringReader::StringReader(const StringRule& rule, CharacterState start, Rivals rivals) : StringReader(rule, start) {
  std::erase_if(rivals, [](std::u32string_view rival) { return rival.size() > kMaxRivalLength; });
  trail_ = std::make_shared<const Trail>(Trail{.rivals = std::move(rivals)});
}

bool StringReader::push(uint8_t byte) {
  hash_ = hash_.with(byte);
  const CharacterState before = character_;
  const bool is_first = is_between_characters();
  character_ = next_state(is_first ? start_ : before, byte);
  if (character_ == CharacterState::refused) return false;
  if (before == CharacterState::key_escape) {
    return push_character(static_cast<uint8_t>(kEscapedCharacters[kEscapeLetters.find(static_cast<char>(byte))]));
  }
  if (character_ == CharacterState::key_escape) {
    return std::ranges::any_of(kEscapedCharacters, [&](uint8_t code) { return takes_any(code, code); });
  }

  const int size = std::countl_one(byte);  // Of the character, if this is the first of several bytes.
  partial_ = is_first ? byte & (0x7F >> size) : partial_ << 6 | (byte & 0x3F);
  if (is_between_characters()) return push_character(partial_);

  const int to_come = is_first ? size - 1 : character_ == CharacterState::tail_2 ? 2 : 1;
  const char32_t least = !is_first || size == 2 ? 0 : size == 3 ? 0x800 : 0x10000;  // Less would be overlong.
  const char32_t first = partial_ << 6 * to_come;
  return takes_any(std::max(first, least), std::min<char32_t>(first + (1 << 6 * to_come) - 1, kLastCodePoint));
}

bool StringReader::push_character(char32_t code) {
  at_ = {rule_->automaton().next(at_.state, code), at_.length + 1};
  if (!rule_->is_viable(at_)) return false;
  if (at_.length > kMaxRivalLength) trail_.reset();
  if (trail_) trail_ = std::make_shared<const Trail>(Trail{trail_->text + code, rivals_after(trail_->rivals, code)});
  return can_end_well();
}

bool StringReader::takes_any(char32_t first, char32_t last) const {
  return trail_ ? leads_on(*rule_, at_, trail_->rivals, first, last) : leads_on(*rule_, at_, {}, first, last);
}

bool StringReader::can_end_well() const {
  return rule_->is_viable(at_) && (!trail_ || can_be_new(*rule_, at_, trail_->rivals));
}

std::vector<std::u32string_view> StringReader::dead_ends() const {
  std::vector<std::u32string_view> found;
  if (!trail_) return found;
  Rivals sorted = trail_->rivals;
  std::sort(sorted.begin(), sorted.end());
  for (const std::u32string_view rival : sorted) {
    std::vector<StringPosition> path = {at_};
    for (const char32_t code : rival) {
      path.push_back({rule_->automaton().next(path.back().state, code), path.back().length + 1});
    }
    // Whatever leads on from a longer start leads on from a shorter one too.
    for (size_t size = rival.size(); size > 0; --size) {
      if (!rule_->is_viable(path[size])) continue;
      const std::u32string_view start = rival.substr(0, size);
      auto other = std::ranges::lower_bound(sorted, start);
      if (*other != rival) break;  // An earlier one has this start too.
      Rivals rest;
      for (; other != sorted.end() && other->starts_with(start); ++other) rest.push_back(other->substr(size));
      if (can_be_new(*rule_, path[size], rest)) break;
      found.push_back(start);
    }
  }
  return found;
}

}  // namespace gemlet::grammar
