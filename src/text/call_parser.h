#pragma once

#include <string>
#include <string_view>

#include "gemlet/chat.h"

namespace gemlet {

// Reads "call:NAME{ARGUMENTS}" in Gemma's notation as it is written, and rewrites the arguments as JSON. Numbers keep
// their digits and keys their order.
class CallParser {
 public:
  // `text` is whole characters, with kQuoteByte for each quote marker. Returns what it adds to the arguments, which
  // never ends inside an escape. The last brace is left to `finish`, so that only a whole call is valid JSON.
  std::string push(std::string_view text);

  // Returns the rest of the arguments; or nothing, if the call is malformed or incomplete.
  std::string finish();

  // As far as it has been read. It has a name from the start of its arguments on.
  const ToolCall& call() const { return call_; }

 private:
  enum class Expect { name, first_entry, key, colon, value, key_text, value_text, separator, nothing, malformed };

  // Each takes from the front of `rest`, and returns whether to go on.
  bool step(std::string_view& rest);
  bool read_name(std::string_view& rest);
  bool read_key(std::string_view& rest);
  bool read_value(std::string_view& rest);
  bool read_text(std::string_view& rest);
  bool read_separator(std::string_view& rest);
  bool copy(std::string_view& rest, size_t size, Expect next);
  bool give_up();

  Expect expect_ = Expect::name;
  std::string unread_;
  std::string closers_;  // Of the open objects and lists, the innermost last.
  ToolCall call_;
};

}  // namespace gemlet
