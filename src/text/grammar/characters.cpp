#include "text/grammar/characters.h"

#include <array>
#include <cstddef>
#include <string_view>

namespace gemlet::grammar {
namespace {

class Transitions {
  using enum CharacterState;

 public:
  constexpr Transitions() {
    for (const CharacterState start : {json_string, json_key, gemma_string, bare_key}) add_utf8(start);
    add_range(gemma_string, 0x00, 0x1F, complete);
    add(json_string, "\"", refused);
    add(json_key, "\"", refused);
    add(bare_key, "\"\\:,{}[]", refused);
    add_escapes();
  }

  constexpr CharacterState next(CharacterState state, uint8_t byte) const {
    return table_[static_cast<size_t>(state)][byte];
  }

 private:
  // The narrow ranges rule out overlong forms, surrogates and values past U+10FFFF.
  constexpr void add_utf8(CharacterState start) {
    add_range(start, 0x20, 0x7F, complete);
    add_range(start, 0xC2, 0xDF, tail_1);
    add_range(start, 0xE1, 0xEF, tail_2);
    add_range(start, 0xF1, 0xF3, tail_3);
    add(start, "\xE0", after_e0);
    add(start, "\xED", after_ed);
    add(start, "\xF0", after_f0);
    add(start, "\xF4", after_f4);
    add_range(after_e0, 0xA0, 0xBF, tail_1);
    add_range(after_ed, 0x80, 0x9F, tail_1);
    add_range(after_f0, 0x90, 0xBF, tail_2);
    add_range(after_f4, 0x80, 0x8F, tail_2);
    add_range(tail_3, 0x80, 0xBF, tail_2);
    add_range(tail_2, 0x80, 0xBF, tail_1);
    add_range(tail_1, 0x80, 0xBF, complete);
  }

  constexpr void add_escapes() {
    constexpr std::string_view kHex = "0123456789abcdefABCDEF";
    add(json_key, "\\", key_escape);
    add(key_escape, "\"\\bfnrt", complete);
    add(json_string, "\\", string_escape);
    add(string_escape, "\"\\/bfnrt", complete);
    add(string_escape, "u", hex_4);
    add(hex_4, kHex, hex_3);
    add(hex_3, kHex, hex_2);
    add(hex_2, kHex, hex_1);
    add(hex_1, kHex, complete);

    add(hex_4, "dD", after_d);
    add(after_d, "01234567", hex_2);
    add(after_d, "89abAB", high_2);
    add(high_2, kHex, high_1);
    add(high_1, kHex, low_backslash);
    add(low_backslash, "\\", low_u);
    add(low_u, "u", low_d);
    add(low_d, "dD", low_range);
    add(low_range, "cdefCDEF", hex_2);
  }

  // A later transition replaces an earlier one.
  constexpr void add_range(CharacterState from, int first, int last, CharacterState to) {
    for (int byte = first; byte <= last; ++byte) table_[static_cast<size_t>(from)][byte] = to;
  }

  constexpr void add(CharacterState from, std::string_view bytes, CharacterState to) {
    for (const uint8_t byte : bytes) add_range(from, byte, byte, to);
  }

  std::array<std::array<CharacterState, 256>, static_cast<size_t>(count)> table_{};
};

constexpr Transitions kTransitions;

}  // namespace

CharacterState next_state(CharacterState state, uint8_t byte) { return kTransitions.next(state, byte); }

}  // namespace gemlet::grammar
