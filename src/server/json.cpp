#include "server/json.h"

#include <fmt/format.h>

#include <cmath>

#include "text/utf8.h"

namespace gemlet::server {

Json::Json(double value) {
  const auto rounded = static_cast<float>(value);
  text_ = std::isfinite(rounded) ? fmt::format("{}", rounded) : "null";
}

Json::Json(std::string_view text) : text_("\"") {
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

Json Json::verbatim(std::string text) {
  Json json;
  json.text_ = std::move(text);
  return json;
}

Json& Json::add(std::string_view key, const Json& value) { return append(Json(key).text_ + ':' + value.text_); }
Json& Json::push(const Json& value) { return append(value.text_); }

Json& Json::append(std::string_view element) {
  if (!empty()) text_.insert(text_.size() - 1, ",");
  text_.insert(text_.size() - 1, element);
  return *this;
}

Json object(std::initializer_list<std::pair<std::string_view, Json>> members) {
  Json json = Json::verbatim("{}");
  for (const auto& [key, value] : members) json.add(key, value);
  return json;
}

Json array(std::initializer_list<Json> items) {
  Json json = Json::verbatim("[]");
  for (const Json& item : items) json.push(item);
  return json;
}

std::string excerpt(std::string_view text) {
  constexpr size_t kLongest = 80;
  return Json(text.substr(0, kLongest)).text() + (text.size() > kLongest ? "..." : "");
}

}  // namespace gemlet::server
