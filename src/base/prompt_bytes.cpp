#include "base/prompt_bytes.h"

namespace gemlet {
namespace {

uint64_t media_bytes(std::span<const Media> all) {
  uint64_t bytes = all.size_bytes();
  for (const Media& media : all) bytes += media.bytes.size() + sizeof(float) * media.embeddings.size();
  return bytes;
}

}  // namespace

uint64_t held_bytes(std::span<const Message> messages) {
  uint64_t bytes = messages.size_bytes();
  for (const Message& message : messages) {
    bytes +=
        message.content.size() + message.reasoning.size() + message.tool_call_id.size() + media_bytes(message.media);
    for (const ToolCall& call : message.tool_calls) {
      bytes += sizeof(call) + call.id.size() + call.name.size() + call.arguments.size();
    }
  }
  return bytes;
}

uint64_t held_bytes(const Prompt& prompt) {
  if (const auto* ids = std::get_if<TokenIds>(&prompt)) return sizeof(int32_t) * ids->size();
  if (const auto* raw = std::get_if<RawText>(&prompt)) return raw->text.size() + media_bytes(raw->media);
  const Chat& chat = std::get<Chat>(prompt);
  uint64_t bytes = held_bytes(chat.messages);
  for (const Tool& tool : chat.tools)
    bytes += sizeof(tool) + tool.name.size() + tool.description.size() + tool.parameters.size();
  for (const std::string& name : chat.allowed_tools) bytes += sizeof(std::string) + name.size();
  return bytes;
}

uint64_t held_bytes(const EmbeddingInput& input) {
  return sizeof(input) + input.text.size() + media_bytes(input.media);
}

}  // namespace gemlet
