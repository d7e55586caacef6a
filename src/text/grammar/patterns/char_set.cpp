#include "text/grammar/patterns/char_set.h"

#include <utf8proc.h>

#include <algorithm>
#include <array>
#include <iterator>

namespace gemlet::grammar {
namespace {

// Code points of one general category, up to the start of the next run.
struct CategoryRun {
  char32_t first;
  std::string_view category;
};

const std::vector<CategoryRun>& category_runs() {
  static const std::vector<CategoryRun> runs = [] {
    std::vector<CategoryRun> found;
    for (int32_t code = 0, previous = -1; code <= static_cast<int32_t>(kLastCodePoint); ++code) {
      const int32_t category = utf8proc_category(code);
      if (category != previous) found.push_back({static_cast<char32_t>(code), utf8proc_category_string(code)});
      previous = category;
    }
    return found;
  }();
  return runs;
}

constexpr std::pair<std::string_view, std::string_view> kLongCategoryNames[] = {{"Letter", "L"},
                                                                                {"Lowercase_Letter", "Ll"},
                                                                                {"Uppercase_Letter", "Lu"},
                                                                                {"Mark", "M"},
                                                                                {"Number", "N"},
                                                                                {"Decimal_Number", "Nd"},
                                                                                {"digit", "Nd"},
                                                                                {"Punctuation", "P"},
                                                                                {"Symbol", "S"},
                                                                                {"Other", "C"},
                                                                                {"Separator", "Z"},
                                                                                {"Space_Separator", "Zs"},
                                                                                {"Control", "Cc"}};

}  // namespace

CharSet::CharSet(std::initializer_list<std::pair<char32_t, char32_t>> ranges) {
  for (const auto& [first, last] : ranges) {
    CharSet range;
    range.edges_ = {first, last + 1};
    *this = *this | range;
  }
}

CharSet CharSet::of(std::u32string_view members) {
  CharSet set;
  for (const char32_t code : members) set = set | CharSet{{code, code}};
  return set;
}

std::optional<CharSet> CharSet::of_category(std::string_view name) {
  for (const auto& [long_name, short_name] : kLongCategoryNames) {
    if (name == long_name) name = short_name;
  }
  CharSet set;
  for (const CategoryRun& run : category_runs()) {
    if (run.category.starts_with(name) != (set.edges_.size() % 2 == 1)) set.edges_.push_back(run.first);
  }
  if (set.edges_.size() % 2 == 1) set.edges_.push_back(kLastCodePoint + 1);
  return name.empty() || set.edges_.empty() ? std::nullopt : std::optional(set);
}

bool CharSet::has(char32_t code) const { return (std::ranges::upper_bound(edges_, code) - edges_.begin()) % 2 == 1; }

CharSet CharSet::operator~() const {
  constexpr std::array<char32_t, 2> kEnds = {0, kLastCodePoint + 1};
  CharSet rest;
  std::ranges::set_symmetric_difference(edges_, kEnds, std::back_inserter(rest.edges_));
  return rest;
}

CharSet CharSet::operator|(const CharSet& other) const {
  CharSet either;
  for (size_t mine = 0, theirs = 0; mine < edges_.size() || theirs < other.edges_.size();) {
    const bool takes_mine =
        theirs == other.edges_.size() || (mine < edges_.size() && edges_[mine] < other.edges_[theirs]);
    const char32_t* range = takes_mine ? &edges_[mine] : &other.edges_[theirs];
    (takes_mine ? mine : theirs) += 2;
    if (either.edges_.empty() || range[0] > either.edges_.back()) {
      either.edges_.insert(either.edges_.end(), range, range + 2);
    } else {
      either.edges_.back() = std::max(either.edges_.back(), range[1]);
    }
  }
  return either;
}

CharGroups groups_within(char32_t first, char32_t last) {
  enum Group {
    lower = 0,
    upper = 26,
    digit = 52,
    space,
    underscore,
    hyphen,
    point,
    angle,
    other_ascii,
    latin,
    other_letter,
    mark,
    line_break,
    other
  };
  static_assert(kNonAsciiGroups == ~CharGroups{0} << latin && other == kCharGroups - 1);
  const auto group_of_ascii = [](char32_t code) -> int {
    if (code >= 'a' && code <= 'z') return lower + static_cast<int>(code - 'a');
    if (code >= 'A' && code <= 'Z') return upper + static_cast<int>(code - 'A');
    if (code >= '0' && code <= '9') return digit;
    if (code == '<' || code == '>') return angle;
    return code == ' ' ? space : code == '_' ? underscore : code == '-' ? hyphen : code == '.' ? point : other_ascii;
  };
  CharGroups groups = 0;
  for (first = std::max(first, U' '); first <= last && first < 0x80; ++first) {
    groups |= CharGroups{1} << group_of_ascii(first);
  }
  if (first > last) return groups;
  constexpr char32_t kEndOfLatin = 0x2B0;
  const std::vector<CategoryRun>& runs = category_runs();
  auto run = std::ranges::upper_bound(runs, first, {}, &CategoryRun::first) - 1;
  for (; run != runs.end() && run->first <= last; ++run) {
    const std::string_view category = run->category;
    if (category == "Cs") continue;
    const Group group = category[0] == 'L'                     ? (run->first < kEndOfLatin ? latin : other_letter)
                        : category[0] == 'M'                   ? mark
                        : category == "Zl" || category == "Zp" ? line_break
                                                               : other;
    groups |= CharGroups{1} << group;
  }
  return groups;
}

std::u32string decode_utf8(std::string_view text) {
  std::u32string codes;
  while (!text.empty()) {
    int32_t code = 0;
    const auto size = utf8proc_iterate(reinterpret_cast<const uint8_t*>(text.data()), std::ssize(text), &code);
    codes += static_cast<char32_t>(code);
    text.remove_prefix(std::max<utf8proc_ssize_t>(size, 1));
  }
  return codes;
}

std::string encode_utf8(std::u32string_view codes) {
  std::string text;
  for (const char32_t code : codes) {
    std::array<uint8_t, 4> bytes{};
    text.append(bytes.begin(), bytes.begin() + utf8proc_encode_char(static_cast<int32_t>(code), bytes.data()));
  }
  return text;
}

}  // namespace gemlet::grammar
