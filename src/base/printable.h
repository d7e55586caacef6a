#pragma once

#include <fmt/format.h>

#include <string>
#include <string_view>

namespace gemlet {

// Text from a file, made short and plain enough to quote in a message.
inline std::string printable(std::string_view text) {
  constexpr size_t kLongest = 160;
  std::string shown;
  for (const unsigned char c : text.substr(0, kLongest)) {
    shown += c >= ' ' && c <= '~' ? std::string(1, static_cast<char>(c)) : fmt::format("\\x{:02x}", c);
  }
  return text.size() > kLongest ? shown + "..." : shown;
}

}  // namespace gemlet
