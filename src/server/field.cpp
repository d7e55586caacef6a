#include "server/field.h"

#include <fmt/format.h>

#include <algorithm>
#include <charconv>
#include <climits>
#include <cmath>
#include <cstdlib>

#include "server/api_error.h"

namespace gemlet::server {
namespace {

using Kind = JsonValue::Kind;

const JsonValue kAbsent;

uint64_t json_bytes(const JsonValue& value) {
  uint64_t bytes = quoted_bytes(value.key) + quoted_bytes(value.text) + 2;
  for (const JsonValue& child : value.children) bytes += json_bytes(child);
  return bytes;
}

JsonText to_json(const JsonValue& value) {
  if (value.kind == Kind::null) return nullptr;
  if (value.kind == Kind::string) return value.text;
  if (value.kind == Kind::number || value.kind == Kind::boolean) return JsonText::verbatim(value.text);
  JsonText json = value.kind == Kind::array ? array() : object();
  for (const JsonValue& child : value.children) {
    value.kind == Kind::array ? json.push(to_json(child)) : json.add(child.key, to_json(child));
  }
  return json;
}

}  // namespace

Field::Field() : value_(&kAbsent) {}

void Field::refuse(std::string_view complaint) const {
  throw ApiError(400, fmt::format("{} {}", path_.empty() ? "the request" : "`" + path_ + "`", complaint), path_);
}

void Field::expect(Kind kind, std::string_view noun) const {
  if (*this && value_->kind != kind) refuse(fmt::format("must be {}", noun));
}

Field Field::member(const JsonValue& value, std::string_view key) const {
  return {value, memory_, fmt::format("{}{}{:.80}", path_, path_.empty() ? "" : ".", key)};
}

Field Field::operator[](std::string_view key) const {
  expect(Kind::object, "an object");
  const JsonValue* found = &kAbsent;
  for (const JsonValue& child : value_->children) {
    if (child.key != key) continue;
    child.was_read = true;
    found = &child;
  }
  return member(*found, key);
}

std::vector<Field> Field::items() const {
  expect(Kind::array, "an array");
  std::vector<Field> fields;
  for (const JsonValue& child : value_->children)
    fields.push_back({child, memory_, fmt::format("{}[{}]", path_, fields.size())});
  return fields;
}

std::vector<Field> Field::members() const {
  expect(Kind::object, "an object");
  std::vector<Field> fields;
  for (const JsonValue& child : value_->children) fields.push_back(member(child, child.key));
  return fields;
}

const Field& Field::required() const {
  if (!*this) refuse("is missing");
  return *this;
}

const std::string& Field::text() const {
  expect(Kind::string, "a string");
  return value_->text;
}

std::string Field::text_or_json() const { return is_text() || !*this ? text() : json().text(); }

bool Field::flag(bool otherwise) const {
  expect(Kind::boolean, "true or false");
  return *this ? value_->text == "true" : otherwise;
}

std::optional<double> Field::number(double least, double most) const {
  expect(Kind::number, "a number");
  if (!*this) return std::nullopt;
  const double value = std::strtod(value_->text.c_str(), nullptr);
  if (!(value >= least && value <= most)) refuse(fmt::format("must be from {} to {}", least, most));
  return value;
}

std::optional<int> Field::integer(int least, int most) const {
  const std::optional<double> value = number(least, most);
  if (!value) return std::nullopt;
  if (*value != std::floor(*value)) refuse("must be a whole number");
  return static_cast<int>(*value);
}

std::optional<int> Field::count() const {
  return number(-HUGE_VAL, HUGE_VAL) > INT_MAX ? INT_MAX : integer(0, INT_MAX);
}

std::optional<uint64_t> Field::bits() const {
  expect(Kind::number, "a number");
  if (!*this) return std::nullopt;
  const std::string& digits = value_->text;
  const bool negative = digits.starts_with('-');
  uint64_t size = 0;
  const auto [end, error] = std::from_chars(digits.data() + negative, digits.data() + digits.size(), size);
  if (error != std::errc() || *end != '\0') refuse("must be a whole number of at most 64 bits");
  return negative ? -size : size;
}

std::string_view Field::one_of(std::initializer_list<std::string_view> choices) const {
  const auto* choice = *this ? std::find(choices.begin(), choices.end(), text()) : choices.begin();
  if (choice != choices.end()) return *choice;
  std::string list;
  for (const std::string_view name : choices) list += fmt::format("{}\"{}\"", list.empty() ? "" : ", ", name);
  refuse(fmt::format("must be {}{}, not {}", choices.size() > 1 ? "one of " : "", list, excerpt(text())));
}

void Field::count_memory(uint64_t bytes) const {
  if (memory_ != nullptr) memory_->add(bytes);
}

// The text is copied into each level around it, and the caller keeps one copy.
JsonText Field::json() const {
  const uint64_t bytes = memory_ == nullptr ? 0 : json_bytes(*value_);
  count_memory(bytes);
  const MemoryMeter::Part copies(memory_, 2 * bytes);
  return to_json(*value_);
}

}  // namespace gemlet::server
