#include "text/call_parser.h"

#include <algorithm>
#include <string>

#include "text/grammar/notation.h"
#include "text/utf8.h"

namespace gemlet {
namespace {

constexpr int kMaxDepth = 128;
constexpr size_t kNowhere = std::string_view::npos;

bool skip_one_of(std::string_view& text, std::string_view bytes) {
  const bool found = !text.empty() && bytes.find(text[0]) != kNowhere;
  if (found) text.remove_prefix(1);
  return found;
}

bool skip_digits(std::string_view& text) {
  const size_t count = std::min(text.find_first_not_of("0123456789"), text.size());
  text.remove_prefix(count);
  return count > 0;
}

// The size of the number, true, false or null that `text` starts with, or 0.
size_t scalar_size(std::string_view text) {
  for (const std::string_view word : {"true", "false", "null"}) {
    if (text.starts_with(word)) return word.size();
  }
  std::string_view rest = text;
  skip_one_of(rest, "-");
  if (!skip_one_of(rest, "0") && !skip_digits(rest)) return 0;
  if (skip_one_of(rest, ".") && !skip_digits(rest)) return 0;
  if (skip_one_of(rest, "eE")) {
    skip_one_of(rest, "+-");
    if (!skip_digits(rest)) return 0;
  }
  return text.size() - rest.size();
}

bool starts_with_value(std::string_view text) {
  const size_t scalar = scalar_size(text);
  text.remove_prefix(scalar);
  return skip_one_of(text, scalar > 0 ? ",}" : "{[\xFF");
}

// Rewrites a value as JSON.
class Translator {
 public:
  explicit Translator(std::string_view bytes) : rest_(bytes) {}

  std::optional<std::string> translate() {
    return copy_value(0) && rest_.empty() ? std::optional(json_) : std::nullopt;
  }

 private:
  bool copy(char byte) {
    const bool found = skip_one_of(rest_, {&byte, 1});
    if (found) json_ += byte;
    return found;
  }

  bool copy_value(int depth) {
    if (rest_.starts_with(grammar::kQuoteByte)) return copy_string();
    if (depth < kMaxDepth && copy('[')) return copy_entries(']', depth + 1);
    if (depth < kMaxDepth && copy('{')) return copy_entries('}', depth + 1);
    const size_t size = scalar_size(rest_);
    json_ += rest_.substr(0, size);
    rest_.remove_prefix(size);
    return size > 0;
  }

  bool copy_entries(char closer, int depth) {
    if (copy(closer)) return true;
    do {
      if (closer == '}' && !(copy_key() && copy(':'))) return false;
      if (!copy_value(depth)) return false;
    } while (copy(','));
    return copy(closer);
  }

  bool copy_string() {
    const size_t end = rest_.find(grammar::kQuoteByte, 1);
    if (end == kNowhere) return false;
    add_string(rest_.substr(1, end - 1));
    rest_.remove_prefix(end + 1);
    return true;
  }

  // A bare key may hold colons, as in xml:lang, so it ends at the first that a value follows.
  bool copy_key() {
    if (rest_.starts_with(grammar::kQuoteByte)) return copy_string();
    size_t end = rest_.find(':', 1);
    while (end != kNowhere && !starts_with_value(rest_.substr(end + 1))) end = rest_.find(':', end + 1);
    if (end == kNowhere || !grammar::may_stand_bare(rest_.substr(0, end))) return false;
    add_string(rest_.substr(0, end));
    rest_.remove_prefix(end);
    return true;
  }

  void add_string(std::string_view text) { json_ += grammar::in_quotes(repair_utf8(text), grammar::Notation::json); }

  std::string_view rest_;
  std::string json_;
};

}  // namespace

std::optional<ToolCall> parse_call(std::string_view bytes) {
  if (!bytes.starts_with(grammar::kCallLabel)) return std::nullopt;
  bytes.remove_prefix(grammar::kCallLabel.size());
  const std::string_view name = bytes.substr(0, bytes.find('{'));
  if (name.empty() || name.find(grammar::kQuoteByte) != kNowhere) return std::nullopt;
  const std::optional<std::string> arguments = Translator(bytes.substr(name.size())).translate();
  if (!arguments) return std::nullopt;
  return ToolCall{.name = repair_utf8(name), .arguments = *arguments};
}

}  // namespace gemlet
