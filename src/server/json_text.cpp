#include "server/json_text.h"

#include <fmt/format.h>

#include <algorithm>
#include <cmath>

#include "base/utf8.h"

namespace gemlet::server {

JsonText::JsonText(double value) {
  const auto rounded = static_cast<float>(value);
  text_ = std::isfinite(rounded) ? fmt::format("{}", rounded) : "null";
}

JsonText::JsonText(std::string_view text) : text_("\"") {
  for (const char byte : repair_utf8(text)) {
    if (byte == '\n') {
      text_ += "\\n";
    } else if (static_cast<unsigned char>(byte) < ' ') {
      text_ += fmt::format("\\u{:04x}", static_cast<unsigned char>(byte));
    } else {
      if (byte == '"' || byte == '\\') text_ += '\\';
      text_ += byte;
    }
  }
  text_ += '"';
}

JsonText JsonText::verbatim(std::string text) {
  JsonText json;
  json.text_ = std::move(text);
  return json;
}

JsonText& JsonText::add(std::string_view key, const JsonText& value) {
  return append(JsonText(key).text_ + ':', value.text_);
}
JsonText& JsonText::push(const JsonText& value) { return append({}, value.text_); }

JsonText& JsonText::append(std::string_view label, std::string_view value) {
  constexpr size_t kSpare = 64;  // So that a large value is not copied again for the bracket.
  const bool is_first = empty();
  const char bracket = text_.back();
  text_.pop_back();
  if (const size_t size = text_.size() + label.size() + value.size() + 2; size > text_.capacity()) {
    text_.reserve(std::max(size + kSpare, 2 * text_.capacity()));
  }
  text_.append(is_first ? "" : ",").append(label).append(value).push_back(bracket);
  return *this;
}

JsonText object(std::initializer_list<std::pair<std::string_view, JsonText>> members) {
  JsonText json = JsonText::verbatim("{}");
  for (const auto& [key, value] : members) json.add(key, value);
  return json;
}

JsonText array(std::initializer_list<JsonText> items) {
  JsonText json = JsonText::verbatim("[]");
  for (const JsonText& item : items) json.push(item);
  return json;
}

uint64_t quoted_bytes(std::string_view text) {
  uint64_t bytes = 2;
  for (const unsigned char byte : text) {
    bytes += byte == '\n' || byte == '"' || byte == '\\' ? 2
             : byte < ' '                                ? 6
             : byte < 0x80                               ? 1
                                                         : 3;  // The last for U+FFFD.
  }
  return bytes;
}

std::string excerpt(std::string_view text) {
  constexpr size_t kLongest = 80;
  return JsonText(text.substr(0, kLongest)).text() + (text.size() > kLongest ? "..." : "");
}

}  // namespace gemlet::server
