#include "server/encodings.h"

#include <algorithm>
#include <array>
#include <charconv>
#include <cstdint>

#include "base/ascii.h"
#include "base/utf8.h"
#include "server/api_error.h"

namespace gemlet::server {
namespace {

constexpr std::string_view kDigits = "ABCDEFGHIJKLMNOPQRSTUVWXYZabcdefghijklmnopqrstuvwxyz0123456789+/";
constexpr uint8_t kNoDigit = 64;
constexpr std::array<uint8_t, 256> kDigitValues = [] {
  std::array<uint8_t, 256> values{};
  values.fill(kNoDigit);
  for (size_t value = 0; value < kDigits.size(); ++value) values[kDigits[value]] = value;
  values['-'] = values['+'];
  values['_'] = values['/'];
  return values;
}();

constexpr size_t kMaxParts = 1000;
constexpr size_t kMaxBoundary = 200;

// Takes from `text` everything up to and including the first `separator`, and returns what came before that.
std::string_view take_until(std::string_view& text, std::string_view separator) {
  const std::string_view before = text.substr(0, text.find(separator));
  text.remove_prefix(std::min(text.size(), before.size() + separator.size()));
  return before;
}

// From a header such as `form-data; name="file"`.
std::string_view parameter(std::string_view header, std::string_view name) {
  while (!header.empty()) {
    std::string_view value = trim(take_until(header, ";"));
    if (lower_case(take_until(value, "=")) != name) continue;
    return value.size() >= 2 && value.front() == '"' ? value.substr(1, value.size() - 2) : value;
  }
  return {};
}

FormPart parse_part(std::string_view text) {
  std::string_view headers = take_until(text, "\r\n\r\n");
  while (!headers.empty()) {
    std::string_view line = take_until(headers, "\r\n");
    if (lower_case(take_until(line, ":")) == "content-disposition") return {parameter(line, "name"), text};
  }
  throw ApiError(400, "a part of the form has no Content-Disposition");
}

}  // namespace

std::string encode_base64(std::string_view bytes) {
  std::string text;
  uint32_t bits = 0;
  int held = 0;
  for (const unsigned char byte : bytes) {
    bits = bits << 8 | byte;
    for (held += 8; held >= 6; held -= 6) text += kDigits[bits >> (held - 6) & 63];
  }
  if (held > 0) text += kDigits[bits << (6 - held) & 63];
  return text.append(-text.size() % 4, '=');
}

std::optional<std::string> decode_base64(std::string_view text) {
  text = text.substr(0, text.find_last_not_of("= \r\n") + 1);
  std::string bytes;
  bytes.reserve(text.size() / 4 * 3 + 2);
  uint32_t bits = 0;
  int held = 0;
  for (const unsigned char digit : text) {
    if (digit == '\r' || digit == '\n') continue;
    if (kDigitValues[digit] == kNoDigit) return std::nullopt;
    bits = bits << 6 | kDigitValues[digit];
    for (held += 6; held >= 8; held -= 8) bytes += static_cast<char>(bits >> (held - 8));
  }
  if (held == 6) return std::nullopt;
  return bytes;
}

std::string decode_percents(std::string_view text) {
  std::string decoded;
  for (size_t at = 0; at < text.size(); ++at) {
    const std::string_view digits = text.substr(at + 1, 2);
    unsigned char byte = 0;
    const bool is_code = text[at] == '%' && digits.size() == 2 &&
                         std::from_chars(digits.data(), digits.data() + 2, byte, 16).ptr == digits.data() + 2;
    decoded += is_code ? static_cast<char>(byte) : text[at];
    if (is_code) at += 2;
  }
  return decoded;
}

std::vector<FormPart> parse_form(std::string_view content_type, std::string_view body) {
  const std::string boundary(parameter(content_type, "boundary"));
  if (!lower_case(content_type).starts_with("multipart/form-data") || boundary.empty() ||
      boundary.size() > kMaxBoundary) {
    throw ApiError(400, "this route takes multipart/form-data with a boundary, as `curl -F file=@speech.wav` sends");
  }
  std::vector<FormPart> parts;
  take_until(body, "--" + boundary);
  while (!body.starts_with("--")) {
    if (body.empty()) throw ApiError(400, "the form ends before its closing boundary");
    if (parts.size() == kMaxParts) throw ApiError(400, "the form has over " + std::to_string(kMaxParts) + " parts");
    parts.push_back(parse_part(take_until(body, "\r\n--" + boundary)));
  }
  return parts;
}

}  // namespace gemlet::server
