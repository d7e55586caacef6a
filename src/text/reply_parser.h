#pragma once

#include <cstdint>
#include <optional>
#include <span>
#include <string>
#include <vector>

#include "gemlet/chat.h"
#include "text/call_parser.h"
#include "text/text_stream.h"
#include "text/tokenizer.h"

namespace gemlet {

// What a token adds to the reply. All of it is valid UTF-8, and often empty.
struct ReplyPart {
  std::string text;
  std::string reasoning;
  std::optional<ToolCall> call;

  // The call as it is written: its name, once, and pieces that add up to its arguments.
  std::string call_name;
  std::string call_arguments;
  bool call_is_broken = false;  // One whose name was given has ended malformed or cut off, and `text` is all of it.
};

// Whether the model is thinking when `prompt` ends.
bool leaves_thought_open(const Tokenizer& tokenizer, std::span<const int32_t> prompt);

// Splits the model's output into reasoning, answer and tool calls. Markers and the label of the thought channel are
// left out. A call that is malformed or cut off comes as text, markers and all.
class ReplyParser {
 public:
  // Without tools there is nobody to take a call, and what looks like one is part of the text.
  ReplyParser(const Tokenizer& tokenizer, std::span<const int32_t> prompt, bool has_tools = false);

  ReplyPart push(int32_t id);
  ReplyPart finish();

  // Where the next ordinary token would go.
  bool is_answering() const { return section_ == Section::answer; }
  bool is_thinking() const { return section_ == Section::label || section_ == Section::reasoning; }

 private:
  enum class Section { answer, label, reasoning, call };

  ReplyPart route(std::string text);
  std::string skip_label(const std::string& text);
  ReplyPart extend_call(const std::string& text);
  ReplyPart end_call();

  const Tokenizer& tokenizer_;
  TextStream stream_;
  std::optional<int32_t> channel_open_;
  std::optional<int32_t> channel_close_;
  std::optional<int32_t> call_open_;
  std::optional<int32_t> call_close_;
  std::optional<int32_t> quote_;
  Section section_ = Section::answer;
  std::string label_;          // The start of a channel, for as long as it may be the label.
  std::vector<int32_t> call_;  // From its opening marker on.
  CallParser call_parser_;
};

}  // namespace gemlet
