// The tree is built from nlohmann's events. Its own ordered tree has no limits, and takes quadratic time for an object.
#include <fmt/format.h>

#include <charconv>
#include <nlohmann/json.hpp>

#include "server/api_error.h"
#include "server/field.h"

namespace gemlet::server {
namespace {

using Kind = JsonValue::Kind;

constexpr size_t kMaxDepth = 100;
constexpr int kMaxValues = 300'000;  // A prompt of token ids that fills the longest context has 262,144.

// JavaScript clients cut strings in the middle of a surrogate pair, and then repeat the half with every later turn.
void replace_lone_surrogates(std::string& text) {
  constexpr size_t kEscape = 6;
  const auto half_at = [&](size_t at) {  // The top six bits of the code unit that is escaped here.
    unsigned unit = 0;
    if (at + kEscape <= text.size() && text.compare(at, 2, "\\u") == 0) {
      std::from_chars(text.data() + at + 2, text.data() + at + kEscape, unit, 16);
    }
    return unit & 0xFC00;
  };
  for (size_t at = text.find('\\'); at != std::string::npos; at = text.find('\\', at + 2)) {
    const unsigned half = half_at(at);
    if (half == 0xD800 && half_at(at + kEscape) == 0xDC00) {
      at += kEscape;
    } else if (half == 0xD800 || half == 0xDC00) {
      text.replace(at, kEscape, "\\ufffd");
    }
  }
}

class TreeBuilder {
 public:
  JsonValue root;

  bool null() { return add(Kind::null); }
  bool boolean(bool value) { return add(Kind::boolean, value ? "true" : "false"); }
  bool number_integer(int64_t value) { return add(Kind::number, std::to_string(value)); }
  bool number_unsigned(uint64_t value) { return add(Kind::number, std::to_string(value)); }
  bool number_float(double /*value*/, const std::string& text) { return add(Kind::number, text); }
  bool string(std::string& text) { return add(Kind::string, std::move(text)); }
  bool binary(nlohmann::json::binary_t& /*bytes*/) { return false; }
  bool start_object(size_t /*size*/) { return add(Kind::object); }
  bool start_array(size_t /*size*/) { return add(Kind::array); }
  bool end_object() { return end_array(); }

  bool end_array() {
    open_.pop_back();
    return true;
  }

  bool key(std::string& text) {
    key_ = text;
    return true;
  }

  bool parse_error(size_t position, const std::string& /*token*/, const std::exception& /*error*/) {
    throw ApiError(400, fmt::format("the request is not valid JSON in UTF-8: see byte {}", position));
  }

 private:
  bool add(Kind kind, std::string text = {}) {
    if (++values_ > kMaxValues) {
      throw ApiError(400, fmt::format("the request has over {} JSON values", kMaxValues), {}, kTooManyValues);
    }
    JsonValue& value = open_.empty() ? root : open_.back()->children.emplace_back();
    value = {.kind = kind, .key = std::exchange(key_, {}), .text = std::move(text)};
    if (kind == Kind::array || kind == Kind::object) open_.push_back(&value);
    if (open_.size() > kMaxDepth) throw ApiError(400, fmt::format("the request nests over {} levels deep", kMaxDepth));
    return true;
  }

  std::vector<JsonValue*> open_;
  std::string key_;
  int values_ = 0;
};

}  // namespace

JsonValue parse_json(std::string text) {
  replace_lone_surrogates(text);
  TreeBuilder builder;
  nlohmann::json::sax_parse(text, &builder);
  return std::move(builder.root);
}

}  // namespace gemlet::server
