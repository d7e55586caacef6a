#pragma once

#include <cstdint>
#include <span>
#include <vector>

#include "gemlet/chat.h"
#include "text/tokenizer.h"

namespace gemlet {

struct ChatStyle {
  bool think = false;
  bool empty_thought_when_off = false;  // 12B, 26B-A4B and 31B expect an empty thought channel when they do not think.
};

// The prompt that asks for the assistant's next message, from <bos> on. It follows Google's chat template, apart from
// the departures in docs/prompts.md. Text in the messages and tools never becomes a marker.
//
// Malformed JSON, or a tool result that follows no call, is a usage error.
std::vector<int32_t> render_chat(const Tokenizer& tokenizer, std::span<const Message> messages,
                                 std::span<const Tool> tools, ChatStyle style);

}  // namespace gemlet
