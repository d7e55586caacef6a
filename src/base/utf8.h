#pragma once

#include <string>
#include <string_view>

namespace gemlet {

// The size of the well-formed character that `bytes` starts with, or 0 if there is none.
size_t utf8_character_size(std::string_view bytes);

// How many of the last bytes begin a character that more bytes could complete: 0 to 3.
size_t utf8_unfinished_size(std::string_view bytes);

// Of valid UTF-8.
size_t count_characters(std::string_view text);

// `bytes`, with U+FFFD for each byte that is no part of a well-formed character.
std::string repair_utf8(std::string_view bytes);

// Without the white space at both ends, as Python's str.strip and so Jinja's trim define it.
std::string_view trim(std::string_view text);

// What `trim` takes from the end. Empty if the text has nothing but white space.
std::string_view trailing_space(std::string_view text);

}  // namespace gemlet
