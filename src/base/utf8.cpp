#include "base/utf8.h"

#include <algorithm>
#include <cstdint>

namespace gemlet {
namespace {

constexpr std::string_view kReplacement = "\uFFFD";

constexpr std::string_view kWhiteSpace[] = {
    " ",      "\t",     "\n",     "\v",     "\f",     "\r",     "\x1c",   "\x1d",   "\x1e",   "\x1f",
    "\u0085", "\u00A0", "\u1680", "\u2000", "\u2001", "\u2002", "\u2003", "\u2004", "\u2005", "\u2006",
    "\u2007", "\u2008", "\u2009", "\u200A", "\u2028", "\u2029", "\u202F", "\u205F", "\u3000"};

struct CharacterStart {
  size_t needed;  // The size that the first byte announces, or 0 if it can start no character.
  size_t found;   // How many of those bytes are there and in order.
};

CharacterStart scan_character(std::string_view bytes) {
  const auto lead = static_cast<uint8_t>(bytes[0]);
  if (lead < 0x80) return {1, 1};
  if (lead < 0xC2 || lead > 0xF4) return {0, 0};
  const size_t needed = lead < 0xE0 ? 2 : lead < 0xF0 ? 3 : 4;

  // A narrower second byte rules out overlong forms, surrogates and values past U+10FFFF.
  uint8_t low = lead == 0xE0 ? 0xA0 : lead == 0xF0 ? 0x90 : 0x80;
  uint8_t high = lead == 0xED ? 0x9F : lead == 0xF4 ? 0x8F : 0xBF;
  size_t found = 1;
  for (; found < std::min(needed, bytes.size()); ++found) {
    const auto byte = static_cast<uint8_t>(bytes[found]);
    if (byte < low || byte > high) break;
    low = 0x80;
    high = 0xBF;
  }
  return {needed, found};
}

// The size of the first kind of white space that `is_at_edge` accepts, or 0.
template <class Predicate>
size_t white_space_size(Predicate is_at_edge) {
  const auto* space = std::ranges::find_if(kWhiteSpace, is_at_edge);
  return space == std::end(kWhiteSpace) ? 0 : space->size();
}

}  // namespace

size_t utf8_character_size(std::string_view bytes) {
  if (bytes.empty()) return 0;
  const auto [needed, found] = scan_character(bytes);
  return found == needed ? needed : 0;
}

size_t utf8_unfinished_size(std::string_view bytes) {
  for (size_t size = 1; size <= std::min<size_t>(3, bytes.size()); ++size) {
    const auto [needed, found] = scan_character(bytes.substr(bytes.size() - size));
    if (found == size && needed > size) return size;
  }
  return 0;
}

size_t count_characters(std::string_view text) {
  return std::ranges::count_if(text, [](uint8_t byte) { return (byte & 0xC0) != 0x80; });
}

std::string repair_utf8(std::string_view bytes) {
  std::string text;
  text.reserve(bytes.size());
  while (!bytes.empty()) {
    const size_t size = utf8_character_size(bytes);
    text += size == 0 ? kReplacement : bytes.substr(0, size);
    bytes.remove_prefix(std::max<size_t>(size, 1));
  }
  return text;
}

std::string_view trim(std::string_view text) {
  const auto leads = [&](std::string_view space) { return text.starts_with(space); };
  const auto trails = [&](std::string_view space) { return text.ends_with(space); };
  while (const size_t size = white_space_size(leads)) text.remove_prefix(size);
  while (const size_t size = white_space_size(trails)) text.remove_suffix(size);
  return text;
}

std::string_view trailing_space(std::string_view text) {
  const std::string_view words = trim(text);
  return words.empty() ? words : text.substr(words.data() + words.size() - text.data());
}

}  // namespace gemlet
