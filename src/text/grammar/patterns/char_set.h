// Sets of Unicode code points.
#pragma once

#include <cstdint>
#include <initializer_list>
#include <optional>
#include <string>
#include <string_view>
#include <utility>
#include <vector>

namespace gemlet::grammar {

inline constexpr char32_t kLastCodePoint = 0x10FFFF;

class CharSet {
 public:
  CharSet() = default;
  CharSet(std::initializer_list<std::pair<char32_t, char32_t>> ranges);  // Each from its first to its last.

  static CharSet all() { return {{0, kLastCodePoint}}; }
  static CharSet of(std::u32string_view members);

  // A general category by its short or long name, such as Lu or Letter.
  static std::optional<CharSet> of_category(std::string_view name);

  bool has(char32_t code) const;
  const std::vector<char32_t>& edges() const { return edges_; }

  CharSet operator~() const;
  CharSet operator|(const CharSet& other) const;
  bool operator<(const CharSet& other) const { return edges_ < other.edges_; }

 private:
  std::vector<char32_t> edges_;  // Sorted: the code points at which a range starts, and those just after each.
};

// Sets of the groups into which the characters of tokens fall, as bits. Each ASCII letter is a group, and so are the
// digits, the letters of other scripts and the like. Control characters and surrogates are in none.
using CharGroups = uint64_t;
inline constexpr int kCharGroups = 64;
inline constexpr CharGroups kNonAsciiGroups = ~CharGroups{0} << 59;

CharGroups groups_within(char32_t first, char32_t last);

// The text must be valid.
std::u32string decode_utf8(std::string_view text);
std::string encode_utf8(std::u32string_view codes);

}  // namespace gemlet::grammar
