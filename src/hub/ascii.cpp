#include "hub/ascii.h"

#include <fmt/format.h>

#include <cctype>

#include "base/ascii.h"

namespace gemlet::hub {

std::string percent_encode(std::string_view path) {
  std::string encoded;
  for (const char c : path) {
    const auto byte = static_cast<unsigned char>(c);
    const bool plain = byte < 0x80 && (std::isalnum(byte) != 0 || c == '/' || c == '-' || c == '_' || c == '.');
    encoded += plain ? std::string(1, c) : fmt::format("%{:02X}", byte);
  }
  return encoded;
}

std::string percent_decode(std::string_view text) {
  std::string decoded;
  for (size_t i = 0; i < text.size(); ++i) {
    const std::string digits = lower_case(text.substr(i + 1, 2));
    const bool escaped = text[i] == '%' && is_hex(digits, 2);
    decoded += escaped ? static_cast<char>(std::stoi(digits, nullptr, 16)) : text[i];
    if (escaped) i += digits.size();
  }
  return decoded;
}

}  // namespace gemlet::hub
