// How values are spelled: as JSON in an answer, and in Gemma's own notation in a call (see tool_syntax.h).
#pragma once

#include <cstdint>
#include <string>
#include <string_view>

namespace gemlet::grammar {

enum class Notation { json, gemma };

// Stands for the quote marker, so that a call is a plain string of bytes. UTF-8 never uses it.
inline constexpr char kQuoteByte = '\xFF';

// Ordinary text between the marker that opens a call and the name of its tool.
inline constexpr std::string_view kCallLabel = "call:";

constexpr char quote_of(Notation notation) { return notation == Notation::json ? '"' : kQuoteByte; }

// `text` as it stands between two quotes. JSON has only the escapes that it must have, each in its shortest form.
std::string escape(std::string_view text, Notation notation);
std::string in_quotes(std::string_view text, Notation notation);

// Whether Gemma's notation can be read back with this key unquoted.
bool may_stand_bare(std::string_view key);

// The FNV-1a hash of an escaped key. It tells keys apart without keeping them; a collision only rules one out.
struct KeyHash {
  uint64_t value = 0xCBF29CE484222325;

  KeyHash with(uint8_t byte) const { return {(value ^ byte) * 0x100000001B3}; }
  static KeyHash of(std::string_view escaped);
  auto operator<=>(const KeyHash&) const = default;
};

}  // namespace gemlet::grammar
