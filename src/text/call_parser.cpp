#include "text/call_parser.h"

#include <algorithm>
#include <string>

#include "text/grammar/notation.h"

namespace gemlet {
namespace {

constexpr size_t kMaxDepth = 128;
constexpr std::string_view kQuoteMark(&grammar::kQuoteByte, 1);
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

}  // namespace

std::string CallParser::push(std::string_view text) {
  const size_t known = call_.arguments.size();
  std::string_view rest = unread_ += text;
  while (!rest.empty() && step(rest)) {
  }
  unread_.erase(0, unread_.size() - rest.size());
  return call_.arguments.substr(known);
}

std::string CallParser::finish() {
  if (expect_ != Expect::nothing) return {};
  call_.arguments += '}';
  return "}";
}

bool CallParser::step(std::string_view& rest) {
  switch (expect_) {
    case Expect::name: return read_name(rest);
    case Expect::first_entry:
      expect_ = rest[0] == closers_.back() ? Expect::separator : closers_.back() == '}' ? Expect::key : Expect::value;
      return true;
    case Expect::key: return read_key(rest);
    case Expect::colon: return rest[0] == ':' ? copy(rest, 1, Expect::value) : give_up();
    case Expect::value: return read_value(rest);
    case Expect::key_text:
    case Expect::value_text: return read_text(rest);
    case Expect::separator: return read_separator(rest);
    case Expect::nothing:
    case Expect::malformed: break;
  }
  return give_up();
}

bool CallParser::read_name(std::string_view& rest) {
  const size_t end = rest.find('{');
  if (end == kNowhere) return false;
  if (!rest.starts_with(grammar::kCallLabel)) return give_up();
  const std::string_view name = rest.substr(0, end).substr(grammar::kCallLabel.size());
  if (name.empty() || name.find(grammar::kQuoteByte) != kNowhere) return give_up();
  call_.name = name;
  rest.remove_prefix(end);
  return read_value(rest);
}

// A bare key may hold colons, as in xml:lang, so it ends at the first that a value follows.
bool CallParser::read_key(std::string_view& rest) {
  if (skip_one_of(rest, kQuoteMark)) {
    call_.arguments += '"';
    expect_ = Expect::key_text;
    return true;
  }
  size_t end = rest.find(':', 1);
  while (end != kNowhere && !starts_with_value(rest.substr(end + 1))) end = rest.find(':', end + 1);
  if (end == kNowhere) return false;
  if (!grammar::may_stand_bare(rest.substr(0, end))) return give_up();
  call_.arguments += grammar::in_quotes(rest.substr(0, end), grammar::Notation::json);
  rest.remove_prefix(end);
  expect_ = Expect::colon;
  return true;
}

bool CallParser::read_value(std::string_view& rest) {
  if (skip_one_of(rest, kQuoteMark)) {
    call_.arguments += '"';
    expect_ = Expect::value_text;
    return true;
  }
  if (rest[0] == '{' || rest[0] == '[') {
    if (closers_.size() == kMaxDepth) return give_up();
    closers_ += rest[0] == '{' ? '}' : ']';
    return copy(rest, 1, Expect::first_entry);
  }
  if (rest.find_first_of(",}]") == kNowhere) return false;  // A number may yet go on.
  const size_t size = scalar_size(rest);
  return size > 0 ? copy(rest, size, Expect::separator) : give_up();
}

bool CallParser::read_text(std::string_view& rest) {
  const std::string_view text = rest.substr(0, rest.find(grammar::kQuoteByte));
  call_.arguments += grammar::escape(text, grammar::Notation::json);
  rest.remove_prefix(text.size());
  if (!skip_one_of(rest, kQuoteMark)) return false;
  call_.arguments += '"';
  expect_ = expect_ == Expect::key_text ? Expect::colon : Expect::separator;
  return true;
}

bool CallParser::read_separator(std::string_view& rest) {
  if (rest[0] == ',') return copy(rest, 1, closers_.back() == '}' ? Expect::key : Expect::value);
  if (rest[0] != closers_.back()) return give_up();
  closers_.pop_back();
  if (!closers_.empty()) return copy(rest, 1, Expect::separator);
  rest.remove_prefix(1);
  expect_ = Expect::nothing;
  return true;
}

bool CallParser::copy(std::string_view& rest, size_t size, Expect next) {
  call_.arguments += rest.substr(0, size);
  rest.remove_prefix(size);
  expect_ = next;
  return true;
}

bool CallParser::give_up() {
  expect_ = Expect::malformed;
  return false;
}

}  // namespace gemlet
