// JSON that was received. Whatever is wrong with it is thrown as an ApiError that names the place.
#pragma once

#include <cstdint>
#include <initializer_list>
#include <optional>
#include <string>
#include <string_view>
#include <vector>

#include "base/memory_meter.h"
#include "server/json_text.h"

namespace gemlet::server {

struct JsonValue {
  enum class Kind : uint8_t { null, boolean, number, string, array, object };

  Kind kind = Kind::null;
  mutable bool was_read = false;
  std::string key;   // In an object.
  std::string text;  // A string's characters; a number or a boolean as it was written.
  std::vector<JsonValue> children;
};

inline constexpr char kTooManyValues[] = "too_many_values";  // The code of one of parse_json's errors.

// Members keep their order, which a schema gives to the answer. `memory` comes to count the tree, and what is usually
// made of it: a Field and a part of a request for each value, and copies of the texts. `text_memory` is released with
// `text`.
JsonValue parse_json(std::string text, MemoryMeter* memory = nullptr, Reservation text_memory = {});

// A place in a JsonValue, which must outlive it. A null counts as absent, as does everything inside what is absent.
class Field {
 public:
  Field();  // Absent.
  explicit Field(const JsonValue& root, MemoryMeter* memory = nullptr) : value_(&root), memory_(memory) {}

  // Where to count what is made of it, beyond what parse_json allows for. May be null.
  MemoryMeter* memory() const { return memory_; }
  void count_memory(uint64_t bytes) const;

  explicit operator bool() const { return value_->kind != JsonValue::Kind::null; }
  bool is_text() const { return value_->kind == JsonValue::Kind::string; }
  bool is_number() const { return value_->kind == JsonValue::Kind::number; }
  bool is_array() const { return value_->kind == JsonValue::Kind::array; }
  bool is_object() const { return value_->kind == JsonValue::Kind::object; }

  Field operator[](std::string_view key) const;
  Field or_else(const Field& other) const { return *this ? *this : other; }
  std::vector<Field> items() const;
  std::vector<Field> members() const;
  const std::string& key() const { return value_->key; }
  bool was_read() const { return value_->was_read; }  // Through operator[].

  const Field& required() const;
  const std::string& text() const;   // Empty if absent.
  std::string text_or_json() const;  // Any other value as JSON.
  bool flag(bool otherwise = false) const;
  std::optional<double> number(double least, double most) const;
  std::optional<int> integer(int least, int most) const;
  std::optional<int> count() const;      // Any whole number from 0; a huge one is clamped.
  std::optional<uint64_t> bits() const;  // Any whole number of 64 bits, signed or not.

  // The text, which is one of `choices`; or the first of those if absent.
  std::string_view one_of(std::initializer_list<std::string_view> choices) const;

  JsonText json() const;
  JsonText json_or(const JsonText& otherwise) const { return *this ? json() : otherwise; }

  // `complaint` goes on from the name: "must be a string".
  [[noreturn]] void refuse(std::string_view complaint) const;

 private:
  Field(const JsonValue& value, MemoryMeter* memory, std::string path)
      : value_(&value), memory_(memory), path_(std::move(path)) {}

  void expect(JsonValue::Kind kind, std::string_view noun) const;
  Field member(const JsonValue& value, std::string_view key) const;

  const JsonValue* value_;
  MemoryMeter* memory_ = nullptr;
  std::string path_;
};

}  // namespace gemlet::server
