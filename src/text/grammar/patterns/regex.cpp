#include "text/grammar/patterns/regex.h"

#include <fmt/format.h>

#include <algorithm>
#include <charconv>
#include <optional>
#include <string>
#include <utility>

namespace gemlet::grammar {
namespace {

constexpr size_t kMaxPatternBytes = 16 * kKiB;
constexpr int kMaxGroupDepth = 50;
constexpr uint32_t kMaxRepeats = 100'000;

Regex one_of_set(CharSet set) { return {.kind = Regex::Kind::character, .set = std::move(set)}; }
Regex ahead_of(Regex part, bool is_wanted) {
  return {is_wanted ? Regex::Kind::ahead : Regex::Kind::not_ahead, {std::move(part)}};
}
Regex behind_of(CharSet set, bool is_wanted) {
  return {.kind = is_wanted ? Regex::Kind::behind : Regex::Kind::not_behind, .set = std::move(set)};
}
Regex text_start() { return behind_of(CharSet::all(), false); }
Regex text_end() { return ahead_of(one_of_set(CharSet::all()), false); }

// \d, \s or \w.
CharSet shorthand_set(char32_t letter, Sense sense) {
  const auto category = [](std::string_view name) { return CharSet::of_category(name).value(); };
  if (letter == 's') {
    const CharSet spaces =
        CharSet{{'\t', '\r'}, {0x2000, 0x200A}} | CharSet::of(U" \xA0\x1680\x2028\x2029\x202F\x205F\x3000");
    return sense == Sense::narrow ? spaces : spaces | CharSet{{0x1C, 0x1F}} | CharSet::of(U"\x85\xFEFF");
  }
  if (sense == Sense::narrow) {
    return letter == 'd' ? CharSet{{'0', '9'}} : CharSet{{'0', '9'}, {'A', 'Z'}, {'_', '_'}, {'a', 'z'}};
  }
  static const CharSet digits = category("Nd");
  static const CharSet word = category("L") | category("M") | category("N") | category("Pc");
  return letter == 'd' ? digits : word;
}

// \b, or else \B.
Regex word_boundary(bool is_wanted, Sense sense) {
  const auto side = [&](bool is_word) { return shorthand_set('w', is_word ? sense : opposite(sense)); };
  Regex either{Regex::Kind::choice};
  for (const bool before : {true, false}) {
    const bool after = before != is_wanted;
    either.parts.push_back(
        {Regex::Kind::sequence, {behind_of(side(before), before), ahead_of(one_of_set(side(after)), after)}});
  }
  if (is_wanted || sense == Sense::wide) return either;
  // Before 3.14, Python finds no \B in an empty text.
  const Regex some_text{Regex::Kind::choice,
                        {behind_of(CharSet::all(), true), ahead_of(one_of_set(CharSet::all()), true)}};
  return {Regex::Kind::sequence, {some_text, either}};
}

size_t bytes_held(const Regex& regex) {
  size_t bytes = sizeof(Regex) + regex.set.edges().size() * sizeof(char32_t);
  for (const Regex& part : regex.parts) bytes += bytes_held(part);
  return bytes;
}

bool has_closing_bracket(std::u32string_view text) {
  for (size_t index = 0; index < text.size(); index += text[index] == '\\' ? 2 : 1) {
    if (text[index] == ']') return true;
  }
  return false;
}

class RegexParser {
 public:
  RegexParser(std::u32string_view pattern, Effort& effort) : rest_(pattern), effort_(effort) {}

  Regex parse(Sense sense) {
    Regex whole = choice(sense, 0);
    if (!rest_.empty()) throw PatternError("has a ) that closes nothing");
    return whole;
  }

 private:
  bool skip(std::u32string_view text) {
    const bool found = rest_.starts_with(text);
    if (found) rest_.remove_prefix(text.size());
    return found;
  }

  char32_t take() {
    if (rest_.empty()) throw PatternError("ends in the middle of a class or an escape");
    return std::exchange(rest_, rest_.substr(1)).front();
  }

  std::string take_until(char32_t end) {
    std::u32string text;
    for (char32_t code = take(); code != end; code = take()) text += code;
    return encode_utf8(text);
  }

  Regex choice(Sense sense, int depth) {
    if (depth > kMaxGroupDepth) throw PatternError(fmt::format("nests more than {} groups", kMaxGroupDepth));
    Regex options{Regex::Kind::choice};
    do {
      Regex sequence;
      while (!rest_.empty() && rest_[0] != '|' && rest_[0] != ')') {
        Regex part = atom(sense, depth);
        const size_t bytes = bytes_held(part);
        effort_.spend(bytes / 4, bytes);
        sequence.parts.push_back(repeated(std::move(part)));
      }
      options.parts.push_back(sequence.parts.size() == 1 ? std::move(sequence.parts[0]) : std::move(sequence));
    } while (skip(U"|"));
    return options.parts.size() == 1 ? std::move(options.parts[0]) : std::move(options);
  }

  Regex repeated(Regex part) {
    const auto counts = quantifier();
    if (!counts) return part;
    skip(U"?");  // Laziness changes where a match ends, but not whether there is one.
    Regex repeat{.kind = Regex::Kind::repeat, .min = counts->first, .max = counts->second};
    repeat.parts.push_back(std::move(part));
    return repeat;
  }

  std::optional<std::pair<uint32_t, uint32_t>> quantifier() {
    if (skip(U"*")) return {{0, Regex::kUnbounded}};
    if (skip(U"+")) return {{1, Regex::kUnbounded}};
    if (skip(U"?")) return {{0, 1}};

    const std::u32string_view start = rest_;
    if (!skip(U"{")) return std::nullopt;
    const std::optional<uint32_t> min = count();
    const std::optional<uint32_t> max = skip(U",") ? count().value_or(Regex::kUnbounded) : min;
    if (!max || !skip(U"}")) {
      rest_ = start;  // The brace stands for itself.
      return std::nullopt;
    }
    if (!min) throw PatternError("has a count like {,n}, which validators read differently. Write {0,n}");
    if (*min > *max) throw PatternError("has a count whose bounds are out of order");
    return {{*min, *max}};
  }

  std::optional<uint32_t> count() {
    std::optional<uint32_t> number;
    while (!rest_.empty() && rest_[0] >= '0' && rest_[0] <= '9') {
      number = number.value_or(0) * 10 + (take() - '0');
      if (*number > kMaxRepeats) throw PatternError(fmt::format("has a count above {}", kMaxRepeats));
    }
    return number;
  }

  Regex atom(Sense sense, int depth) {
    if (quantifier()) throw PatternError("has a quantifier with nothing to repeat");
    if (skip(U"(")) return group(sense, depth + 1);
    if (skip(U"[")) return one_of_set(skip(U"^") ? ~members(opposite(sense)) : members(sense));
    if (skip(U".")) return one_of_set(~CharSet::of(sense == Sense::narrow ? U"\n\r\x2028\x2029" : U"\n"));
    if (skip(U"^") || skip(U"\\A")) return text_start();
    if (skip(U"\\z") || skip(U"\\Z")) return text_end();
    if (skip(U"$")) {
      if (sense == Sense::narrow) return text_end();
      const Regex last_newline{Regex::Kind::sequence, {one_of_set(CharSet::of(U"\n")), text_end()}};  // As in Python.
      return ahead_of({Regex::Kind::choice, {text_end(), last_newline}}, true);
    }
    if (skip(U"\\b")) return word_boundary(true, sense);
    if (skip(U"\\B")) return word_boundary(false, sense);
    if (std::optional<CharSet> set = named_set(sense)) return one_of_set(std::move(*set));
    const char32_t code = character();
    return one_of_set({{code, code}});
  }

  Regex group(Sense sense, int depth) {
    const auto body = [&](bool is_wanted) {
      Regex inner = choice(is_wanted ? sense : opposite(sense), depth);
      if (!skip(U")")) throw PatternError("has a ( that is never closed");
      return inner;
    };
    for (const bool is_wanted : {true, false}) {
      if (skip(is_wanted ? U"?=" : U"?!")) return ahead_of(body(is_wanted), is_wanted);
      if (!skip(is_wanted ? U"?<=" : U"?<!")) continue;
      Regex seen = body(is_wanted);
      if (seen.kind != Regex::Kind::character) throw PatternError("looks behind by more than one character");
      return behind_of(std::move(seen.set), is_wanted);
    }
    if (skip(U"?<") || skip(U"?P<")) {
      take_until('>');
    } else if (!skip(U"?:") && rest_.starts_with('?')) {
      throw PatternError("has flags, or another kind of (? that JSON Schema lacks");
    }
    return body(true);
  }

  // Of a class in brackets.
  CharSet members(Sense sense) {
    // In ECMAScript a first ] ends the class. In Python it is a member, if there is another to end it.
    if (rest_.starts_with(']') && has_closing_bracket(rest_.substr(1))) {
      throw PatternError(R"(has a class that starts with ], which validators read differently. Write \] or [\s\S])");
    }
    // Each half leaves out what validators disagree on, but together they are every character.
    for (const std::u32string_view both : {U"\\d\\D]", U"\\D\\d]", U"\\s\\S]", U"\\S\\s]", U"\\w\\W]", U"\\W\\w]"}) {
      if (skip(both)) return CharSet::all();
    }
    CharSet set;
    while (!skip(U"]")) {
      effort_.spend(20 + set.edges().size());
      if (rest_.starts_with(U"[:") && rest_.substr(0, 12).find(U":]", 3) != std::u32string_view::npos) {
        throw PatternError("has a POSIX class, which JSON Schema lacks");
      }
      if (const std::optional<CharSet> named = named_set(sense)) {
        set = set | *named;
        continue;
      }
      const char32_t first = character();
      char32_t last = first;
      if (!rest_.starts_with(U"-]") && skip(U"-")) {
        if (const std::optional<CharSet> named = named_set(sense)) {
          set = set | *named | CharSet::of(U"-");  // No range after all, as in [+-\d].
        } else {
          last = character();
        }
      }
      if (last < first) throw PatternError("has a range of characters that is out of order");
      set = set | CharSet{{first, last}};
    }
    return set;
  }

  std::optional<CharSet> named_set(Sense sense) {
    for (const char32_t letter : {U'd', U's', U'w'}) {
      if (skip(std::u32string{'\\', letter})) return shorthand_set(letter, sense);
      if (skip(std::u32string{'\\', letter - 0x20})) return ~shorthand_set(letter, opposite(sense));
    }
    const bool is_wanted = skip(U"\\p{");
    if (!is_wanted && !skip(U"\\P{")) return std::nullopt;
    effort_.spend(10'000);
    const std::optional<CharSet> category = CharSet::of_category(take_until('}'));
    if (!category) throw PatternError("has a \\p that is not a general category, such as \\p{L}");
    return is_wanted ? *category : ~*category;
  }

  char32_t character() {
    constexpr std::u32string_view kLetters = U"bfnrtv";
    if (!skip(U"\\")) return take();
    const char32_t code = take();
    if (const size_t index = kLetters.find(code); index != kLetters.npos) return U"\b\f\n\r\t\v"[index];
    if (code == '0' && !count()) return 0;
    if (code == 'c') return take() % 32;
    if (code == 'x') return hexadecimal(2);
    if (code == 'u') return unicode_escape();
    if (code == 'k' || (code >= '1' && code <= '9')) throw PatternError("has a backreference");
    if (shorthand_set('w', Sense::narrow).has(code) && code != '_') {
      throw PatternError(fmt::format("has the unknown escape \\{}", static_cast<char>(code)));
    }
    return code;
  }

  char32_t unicode_escape() {
    if (skip(U"{")) {
      const char32_t code = hexadecimal(rest_.find('}'));
      skip(U"}");
      return code;
    }
    const char32_t code = hexadecimal(4);
    const std::u32string_view after = rest_;
    if (code >> 10 == 0xD800 >> 10 && skip(U"\\u")) {
      if (const char32_t low = hexadecimal(4); low >> 10 == 0xDC00 >> 10) {
        return 0x10000 + ((code & 0x3FF) << 10 | (low & 0x3FF));
      }
    }
    rest_ = after;
    return code;
  }

  char32_t hexadecimal(size_t digits) {
    const std::string text = encode_utf8(rest_.substr(0, digits));
    uint32_t code = 0;
    const auto [end, error] = std::from_chars(text.data(), text.data() + text.size(), code, 16);
    if (error != std::errc() || static_cast<size_t>(end - text.data()) != digits || code > kLastCodePoint) {
      throw PatternError("has a \\x or \\u without the digits of a character");
    }
    rest_.remove_prefix(digits);
    return code;
  }

  std::u32string_view rest_;
  Effort& effort_;
};

}  // namespace

Regex parse_regex(std::string_view pattern, Sense sense, Effort& effort) {
  if (pattern.size() > kMaxPatternBytes) throw PatternError(fmt::format("is longer than {} bytes", kMaxPatternBytes));
  const std::u32string codes = decode_utf8(pattern);
  return RegexParser(codes, effort).parse(sense);
}

}  // namespace gemlet::grammar
