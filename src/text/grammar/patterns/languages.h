// Regular languages, with intersection and complement. They become automata by Brzozowski's derivatives: a state is the
// language of what may still follow.
#pragma once

#include <cstdint>
#include <deque>
#include <map>
#include <memory>
#include <set>
#include <string_view>
#include <tuple>
#include <unordered_map>
#include <vector>

#include "text/grammar/effort.h"
#include "text/grammar/patterns/automaton.h"
#include "text/grammar/patterns/regex.h"

namespace gemlet::grammar {

// A set of strings, within one `Languages`.
using Language = uint32_t;

inline constexpr Language kNoString = 0;
inline constexpr Language kAnyString = 1;

class Languages {
 public:
  explicit Languages(Effort& effort);

  // The strings that have a match somewhere.
  Language containing(const Regex& regex);
  Language only(std::string_view text);
  Language any_of(const std::vector<Language>& parts) { return combine(Kind::any_of, parts); }
  Language all_of(const std::vector<Language>& parts) { return combine(Kind::all_of, parts); }
  Language all_but(Language language);

  bool is_empty(Language language);
  bool has(Language language, std::string_view text);

  // For the strings that JSON can spell without \u. A PatternError if it takes too many states.
  std::shared_ptr<const Automaton> automaton(Language language);

 private:
  // `behind` and `loop` only stand after a `character`, and `enter` replaces them once that has been read.
  enum class Kind : uint8_t { any_of, all_of, all_but, character, behind, loop };

  struct Node {
    Kind kind;
    const CharSet* set = nullptr;  // Of a `character` or a `behind`.
    std::vector<Language> parts;   // After a `character`, the rest.
    bool has_empty = false;

    bool operator<(const Node& other) const {
      return std::tie(kind, set, parts) < std::tie(other.kind, other.set, other.parts);
    }
  };

  using Built = std::map<std::tuple<const Regex*, Language, Language>, Language>;

  Language intern(Node node);
  Language append(Node node);
  Language with_set(Kind kind, const CharSet& set, std::vector<Language> parts);
  Language combine(Kind kind, const std::vector<Language>& parts);

  Language build(const Regex& regex, Language if_empty, Language otherwise, Built& built);
  Language build_once(const Regex& regex, Language if_empty, Language otherwise, Built& built);

  Language enter(Language language, char32_t previous);
  Language derive(Language language, char32_t code);
  std::vector<const CharSet*> sets_within(Language language);

  Effort& effort_;
  std::deque<Node> nodes_;  // By Language.
  std::map<Node, Language> known_;
  std::set<CharSet> sets_;
  bool looks_behind_ = false;  // Otherwise than for the start of the text.
  std::unordered_map<uint64_t, Language> entered_;
  std::map<Language, bool> is_empty_;
  std::map<Language, std::shared_ptr<const Automaton>> automata_;
};

}  // namespace gemlet::grammar
