// JSON to be sent. It is text from the start, as nothing reads it back.
#pragma once

#include <concepts>
#include <initializer_list>
#include <optional>
#include <string>
#include <string_view>
#include <utility>

namespace gemlet::server {

class Json {
 public:
  Json(std::nullptr_t = nullptr) : text_("null") {}
  Json(bool value) : text_(value ? "true" : "false") {}
  Json(std::integral auto value) : text_(std::to_string(value)) {}
  Json(double value);           // To the precision of a float; null if it is not finite.
  Json(std::string_view text);  // Bytes that are not UTF-8 become U+FFFD.
  Json(const std::string& text) : Json(std::string_view(text)) {}
  Json(const char* text) : Json(std::string_view(text)) {}
  template <class Value>
  Json(const std::optional<Value>& value) : Json(value ? Json(*value) : Json()) {}

  // `text` is valid JSON already.
  static Json verbatim(std::string text);

  Json& add(std::string_view key, const Json& value);  // To an object that does not have that key.
  Json& push(const Json& value);                       // To an array.

  bool empty() const { return text_ == "[]" || text_ == "{}"; }
  const std::string& text() const { return text_; }

 private:
  Json& append(std::string_view element);

  std::string text_;
};

Json object(std::initializer_list<std::pair<std::string_view, Json>> members = {});
Json array(std::initializer_list<Json> items = {});

inline Json text_or_null(std::string_view text) { return text.empty() ? Json() : Json(text); }

// A client's text, for a message or the log: quoted, on one line, and cut short if it is long.
std::string excerpt(std::string_view text);

}  // namespace gemlet::server
