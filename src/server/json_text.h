// JSON to be sent. It is text from the start, as nothing reads it back, and a tree would take
// several times the memory.
#pragma once

#include <concepts>
#include <cstdint>
#include <initializer_list>
#include <optional>
#include <string>
#include <string_view>
#include <utility>

namespace gemlet::server {

class JsonText {
 public:
  JsonText(std::nullptr_t = nullptr) : text_("null") {}
  JsonText(bool value) : text_(value ? "true" : "false") {}
  JsonText(std::integral auto value) : text_(std::to_string(value)) {}
  JsonText(double value);           // To the precision of a float; null if it is not finite.
  JsonText(std::string_view text);  // Bytes that are not UTF-8 become U+FFFD.
  JsonText(const std::string& text) : JsonText(std::string_view(text)) {}
  JsonText(const char* text) : JsonText(std::string_view(text)) {}
  template <class Value>
  JsonText(const std::optional<Value>& value) : JsonText(value ? JsonText(*value) : JsonText()) {}

  // `text` is valid JSON already.
  static JsonText verbatim(std::string text);

  JsonText& add(std::string_view key, const JsonText& value);  // To an object that does not have that key.
  JsonText& push(const JsonText& value);                       // To an array.

  bool empty() const { return text_ == "[]" || text_ == "{}"; }
  const std::string& text() const& { return text_; }
  std::string text() && { return std::move(text_); }

 private:
  JsonText& append(std::string_view label, std::string_view value);

  std::string text_;
};

JsonText object(std::initializer_list<std::pair<std::string_view, JsonText>> members = {});
JsonText array(std::initializer_list<JsonText> items = {});

// The most bytes that `text` takes as a JSON string.
uint64_t quoted_bytes(std::string_view text);

inline JsonText text_or_null(std::string_view text) { return text.empty() ? JsonText() : JsonText(text); }

// A client's text, for a message or the log: quoted, on one line, and cut short if it is long.
std::string excerpt(std::string_view text);

}  // namespace gemlet::server
