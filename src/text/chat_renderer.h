#pragma once

#include <cstdint>
#include <functional>
#include <span>
#include <vector>

#include "gemlet/chat.h"
#include "text/prompt_writer.h"

namespace gemlet {

struct ChatStyle {
  bool think = false;
  bool empty_thought_when_off = false;  // 12B, 26B-A4B and 31B expect an empty thought channel when they do not think.
  bool continue_last = false;           // The last message is the start of the answer.
  bool preserve_thinking = false;       // Earlier turns keep the reasoning that led to their calls.
};

// Writes the tokens that stand for a picture, a sound or a film.
using MediaWriter = std::function<void(PromptWriter&, const Media&)>;

// The prompt that asks for the assistant's next message, from <bos> on. It follows Google's chat template, apart from
// the departures in docs/prompts.md. Text in the messages and tools never becomes a marker.
//
// Malformed JSON, or a tool result that follows no call, is a usage error.
std::vector<int32_t> render_chat(const Tokenizer& tokenizer, std::span<const Message> messages,
                                 std::span<const Tool> tools, ChatStyle style, const MediaWriter& write_media = {},
                                 PromptLimits limits = {});

// Whether a system message starts with "<|think|>", which turns thinking on whatever the style says.
bool asks_to_think(std::span<const Message> messages);

// `text` as it is, markers and all, after exactly one <bos>.
std::vector<int32_t> render_raw(const Tokenizer& tokenizer, std::string_view text, std::span<const Media> media,
                                const MediaWriter& write_media, PromptLimits limits = {});

// What an embedding model reads: `task_prompt` and `text` between <bos> and <eos>. Neither ever becomes a marker.
std::vector<int32_t> render_embedding_input(const Tokenizer& tokenizer, std::string_view task_prompt,
                                            std::string_view text, std::span<const Media> media,
                                            const MediaWriter& write_media, PromptLimits limits = {});

}  // namespace gemlet
