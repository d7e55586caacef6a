#include "engine/prompt_encoder.h"

#include "text/chat_renderer.h"
#include "text/markers.h"

namespace gemlet {

PromptEncoder::PromptEncoder(const Checkpoint& checkpoint, const Tokenizer& tokenizer, const MediaModel& media)
    : checkpoint_(checkpoint), tokenizer_(tokenizer), media_(media) {}

uint64_t PromptEncoder::working_bytes(const Prompt& prompt, int /*context*/) const {
  uint64_t text = 0;
  if (const auto* raw = std::get_if<RawText>(&prompt)) text = raw->text.size();
  if (const auto* chat = std::get_if<Chat>(&prompt)) {
    for (const Message& message : chat->messages) text += message.content.size() + message.reasoning.size();
  }
  return 16 * text;
}

EncodedPrompt PromptEncoder::encode(const Prompt& prompt, int /*context*/, const StopCheck& /*should_stop*/) const {
  if (const auto* ids = std::get_if<TokenIds>(&prompt)) return {*ids};
  if (const auto* raw = std::get_if<RawText>(&prompt)) {
    TokenIds ids = tokenizer_.encode(raw->text);
    const int32_t begin = begin_marker(tokenizer_);
    if (ids.empty() || ids.front() != begin) ids.insert(ids.begin(), begin);
    return {ids};
  }
  const Chat& chat = std::get<Chat>(prompt);
  return {render_chat(tokenizer_, chat.messages, chat.tools,
                      {chat.think, checkpoint_.config.per_layer_width == 0, chat.continue_last})};
}

}  // namespace gemlet
