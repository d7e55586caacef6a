// Reads one character of a string or a key, a byte at a time.
#pragma once

#include <cstdint>

namespace gemlet::grammar {

enum class CharacterState : uint8_t {
  refused,
  complete,

  // Where a character starts.
  json_string,
  json_key,  // Only the escapes that `escape` writes in two bytes, so that a key has just one spelling.
  gemma_string,
  bare_key,

  // Within UTF-8: so many bytes to come, or a second byte with a narrow range.
  tail_1,
  tail_2,
  tail_3,
  after_e0,
  after_ed,
  after_f0,
  after_f4,

  // Within an escape.
  key_escape,
  string_escape,
  hex_1,
  hex_2,
  hex_3,
  hex_4,
  after_d,  // It may be the first of a pair of surrogates. Neither is allowed alone.
  high_2,
  high_1,
  low_backslash,
  low_u,
  low_d,
  low_range,

  count,
};

CharacterState next_state(CharacterState state, uint8_t byte);

}  // namespace gemlet::grammar
