// The values of `format` that JSON Schema defines, as patterns.
#pragma once

#include <cstdint>
#include <limits>
#include <string>
#include <string_view>

namespace gemlet::grammar {

struct Format {
  std::string narrow;  // Only valid strings match, and all the usual ones do.
  std::string wide;    // Every valid string matches.
  uint32_t max_length = std::numeric_limits<uint32_t>::max();
};

// Null for any other name, which JSON Schema makes a mere remark.
const Format* find_format(std::string_view name);

}  // namespace gemlet::grammar
