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

CharKinds kinds_within(char32_t first, char32_t last) {
  CharKinds kinds = 0;
  for (; first <= last && first < 0x80; ++first) {
    kinds |= first >= 'a' && first <= 'z' ? 1 : first >= 'A' && first <= 'Z' ? 2 : first == ' ' ? 4 : kOtherKind;
  }
  if (first > last) return kinds;
  const std::vector<CategoryRun>& runs = category_runs();
  auto run = std::ranges::upper_bound(runs, first, {}, &CategoryRun::first) - 1;
  for (; run != runs.end() && run->first <= last; ++run) {
    kinds |= run->category[0] == 'L' ? 8 : run->category[0] == 'M' ? 16 : kOtherKind;
  }
  return kinds;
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
