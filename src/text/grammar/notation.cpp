#include "text/grammar/notation.h"

#include <fmt/format.h>

#include <algorithm>

namespace gemlet::grammar {
namespace {

bool is_control(uint8_t byte) { return byte < ' '; }

}  // namespace

std::string escape(std::string_view text, Notation notation) {
  constexpr std::string_view kSpecial = "\"\\\b\f\n\r\t";
  constexpr std::string_view kLetters = "\"\\bfnrt";
  if (notation == Notation::gemma) return std::string(text);

  std::string escaped;
  for (const char byte : text) {
    if (const size_t special = kSpecial.find(byte); special != std::string_view::npos) {
      escaped += {'\\', kLetters[special]};
    } else if (is_control(byte)) {
      escaped += fmt::format("\\u{:04x}", static_cast<int>(byte));
    } else {
      escaped += byte;
    }
  }
  return escaped;
}

std::string in_quotes(std::string_view text, Notation notation) {
  return quote_of(notation) + escape(text, notation) + quote_of(notation);
}

bool may_stand_bare(std::string_view key) {
  return !key.empty() && !key.starts_with(' ') && std::none_of(key.begin(), key.end(), is_control) &&
         key.find_first_of(",{}\"\xFF") == std::string_view::npos && key.find(":[") == std::string_view::npos;
}

KeyHash KeyHash::of(std::string_view escaped) {
  KeyHash hash;
  for (const char byte : escaped) hash = hash.with(byte);
  return hash;
}

}  // namespace gemlet::grammar
