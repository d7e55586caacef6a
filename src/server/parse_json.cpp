// The tree is built from nlohmann's events. Its own ordered tree has no limits, and takes quadratic time for an object.
#include <fmt/format.h>

#include <algorithm>
#include <charconv>
#include <cstring>
#include <deque>
#include <nlohmann/json.hpp>

#include "server/api_error.h"
#include "server/field.h"

namespace gemlet::server {
namespace {

using Kind = JsonValue::Kind;

constexpr size_t kMaxDepth = 100;
constexpr int kMaxValues = 300'000;  // A prompt of token ids that fills the longest context has 262,144.

// A node, twice since its vector grows by copying; and then a Field with its path, and its share of a message or a
// tool.
constexpr uint64_t kTreeBytesPerValue = 2 * sizeof(JsonValue);
constexpr uint64_t kReadingBytesPerValue = 256;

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

// nlohmann keeps a string in two buffers that grow by copying, which would be four times the size of a file in base64.
// So such strings are taken out of the text before it is parsed, and put into the tree from here.
struct LiftedString {
  size_t number = 0;  // Among all strings and keys.
  std::string text;
};

struct Lifting {
  std::deque<LiftedString> strings;
  uint64_t bytes = 0;
  uint64_t longest_other = 0;  // Of the strings that stay, and of the stretches between strings.
};

bool is_encoded_file(std::string_view text) {
  constexpr size_t kShortest = 4096;
  return text.size() >= kShortest && std::ranges::all_of(text, [](char c) { return c > ' ' && c <= '~' && c != '\\'; });
}

// The quote that ends the string which starts at `start`, or else the end of the text.
size_t end_of_string(const std::string& text, size_t start) {
  for (size_t end = text.find('"', start); end != std::string::npos; end = text.find('"', end + 1)) {
    if ((end - text.find_last_not_of('\\', end - 1)) % 2 == 1) return end;  // No backslash, or pairs of them.
  }
  return text.size();
}

Lifting lift_files(std::string& text, MemoryMeter::Part& memory) {
  Lifting lifting;
  size_t kept = 0;   // The text before this is final.
  size_t moved = 0;  // The text from here on is as it came.
  const auto keep_until = [&](size_t end) {
    if (kept != moved) std::memmove(text.data() + kept, text.data() + moved, end - moved);
    kept += end - moved;
  };
  for (size_t at = 0, number = 0; at < text.size(); ++number) {
    const size_t start = std::min(text.find('"', at), text.size() - 1) + 1;
    const size_t end = end_of_string(text, start);
    const std::string_view string = std::string_view(text).substr(start, end - start);
    const bool is_lifted = end < text.size() && is_encoded_file(string);
    lifting.longest_other = std::max<uint64_t>(lifting.longest_other, (is_lifted ? start : end) - at);
    at = end + 1;
    if (!is_lifted) continue;
    memory.add(string.size());
    lifting.bytes += string.size();
    lifting.strings.push_back({number, std::string(string)});
    keep_until(start);
    moved = end;
  }
  keep_until(text.size());
  text.resize(kept);
  return lifting;
}

class TreeBuilder {
 public:
  TreeBuilder(std::deque<LiftedString> lifted, MemoryMeter::Part& memory)
      : lifted_(std::move(lifted)), memory_(memory) {}

  int values() const { return values_; }

  JsonValue root;

  bool null() { return add(Kind::null); }
  bool boolean(bool value) { return add(Kind::boolean, value ? "true" : "false"); }
  bool number_integer(int64_t value) { return add(Kind::number, std::to_string(value)); }
  bool number_unsigned(uint64_t value) { return add(Kind::number, std::to_string(value)); }
  bool number_float(double /*value*/, const std::string& text) { return add(Kind::number, text); }
  bool string(std::string& text) { return add(Kind::string, take(text)); }
  bool binary(nlohmann::json::binary_t& /*bytes*/) { return false; }
  bool start_object(size_t /*size*/) { return add(Kind::object); }
  bool start_array(size_t /*size*/) { return add(Kind::array); }
  bool end_object() { return end_array(); }

  bool end_array() {
    open_.pop_back();
    return true;
  }

  bool key(std::string& text) {
    key_ = take(text);
    return true;
  }

  bool parse_error(size_t position, const std::string& /*token*/, const std::exception& /*error*/) {
    throw ApiError(400, fmt::format("the request is not valid JSON in UTF-8: see byte {}", position + lifted_bytes_));
  }

 private:
  // A copy has no spare capacity, and lets the parser use its buffer again.
  std::string take(const std::string& text) {
    const size_t number = strings_++;
    if (lifted_.empty() || lifted_.front().number != number) return text;
    std::string file = std::move(lifted_.front().text);
    lifted_.pop_front();
    lifted_bytes_ += file.size();
    return file;
  }

  bool add(Kind kind, std::string text = {}) {
    if (++values_ > kMaxValues) {
      throw ApiError(400, fmt::format("the request has over {} JSON values", kMaxValues), {}, kTooManyValues);
    }
    memory_.add(kTreeBytesPerValue);
    JsonValue& value = open_.empty() ? root : open_.back()->children.emplace_back();
    value = {.kind = kind, .key = std::exchange(key_, {}), .text = std::move(text)};
    if (kind == Kind::array || kind == Kind::object) open_.push_back(&value);
    if (open_.size() > kMaxDepth) throw ApiError(400, fmt::format("the request nests over {} levels deep", kMaxDepth));
    return true;
  }

  std::deque<LiftedString> lifted_;
  MemoryMeter::Part& memory_;
  size_t strings_ = 0;
  size_t lifted_bytes_ = 0;  // So far.
  std::vector<JsonValue*> open_;
  std::string key_;
  int values_ = 0;
};

}  // namespace

JsonValue parse_json(std::string text, MemoryMeter* memory, Reservation text_memory) {
  replace_lone_surrogates(text);
  MemoryMeter::Part tree(memory);
  Lifting lifting = lift_files(text, tree);
  const uint64_t other_bytes = text.size();
  tree.add(other_bytes);
  TreeBuilder builder(std::move(lifting.strings), tree);
  {
    const MemoryMeter::Part buffers(memory, 3 * lifting.longest_other);
    nlohmann::json::sax_parse(text, &builder);
  }
  std::string().swap(text);
  text_memory = {};

  // A file is decoded once. Text is joined into strings that grow by copying.
  tree.add(lifting.bytes + 2 * other_bytes + kReadingBytesPerValue * builder.values());
  tree.keep();
  return std::move(builder.root);
}

}  // namespace gemlet::server
