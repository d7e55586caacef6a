#pragma once

#include <cstdint>
#include <optional>
#include <span>
#include <string>

#include "text/text_stream.h"
#include "text/tokenizer.h"

namespace gemlet {

// What a token adds to the reply. Both are valid UTF-8, and often empty.
struct ReplyPart {
  std::string text;
  std::string reasoning;
};

// Splits the model's output into reasoning and answer. Markers and the label of the thought channel are left out.
class ReplyParser {
 public:
  // The reply starts as reasoning if `prompt` leaves a thought channel open.
  ReplyParser(const Tokenizer& tokenizer, std::span<const int32_t> prompt);

  ReplyPart push(int32_t id);
  ReplyPart finish();

 private:
  enum class Section { answer, label, reasoning };

  ReplyPart route(std::string text);
  std::string skip_label(const std::string& text);

  const Tokenizer& tokenizer_;
  TextStream stream_;
  std::optional<int32_t> channel_open_;
  std::optional<int32_t> channel_close_;
  Section section_ = Section::answer;
  std::string label_;  // The start of a channel, for as long as it may be the label.
};

}  // namespace gemlet
