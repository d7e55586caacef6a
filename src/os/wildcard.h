#pragma once

#include <string>

namespace gemlet {

// Whether all of `text` matches a shell's pattern, with its *, ? and [...]. A slash or a dot is like any other
// character.
bool matches_wildcard(const std::string& pattern, const std::string& text);

}  // namespace gemlet
