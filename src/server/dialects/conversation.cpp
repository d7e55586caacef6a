#include "server/dialects/conversation.h"

#include <fmt/core.h>

#include "server/api_error.h"
#include "server/encodings.h"
#include "text/chat_renderer.h"
#include "text/utf8.h"

namespace gemlet::server {
namespace {

constexpr size_t kMaxMessages = 10'000;
constexpr size_t kMaxMediaInMessage = 256;
constexpr std::string_view kDataScheme = "data:";

// Claude Code starts its system prompt with a line that differs each time, which would defeat the prompt cache.
std::string_view without_billing_header(std::string_view text) {
  if (!text.starts_with("x-anthropic-billing-header:")) return text;
  return text.substr(std::min(text.size(), text.find('\n')));
}

std::string decode_inline(const Field& data) {
  std::string_view text = data.required().text();
  if (text.starts_with(kDataScheme)) {
    const std::string_view type = text.substr(0, text.find(','));
    if (type.size() == text.size() || !type.ends_with(";base64")) data.refuse("must be a data: URL in base64");
    text.remove_prefix(type.size() + 1);
  }
  std::optional<std::string> bytes = decode_base64(text);
  if (!bytes || bytes->empty()) {
    data.refuse(
        "must hold the file itself, in base64, such as data:image/png;base64,iVBOR...; this server fetches no "
        "URL and reads no path");
  }
  return std::move(*bytes);
}

// The URL is either the member itself or, with the detail, inside it.
void add_image(Message& message, const Field& part, int image_tokens) {
  const Field image = part["image_url"];
  const std::string_view detail =
      (image.is_object() ? image : part)["detail"].one_of({"auto", "low", "high", "original"});
  const int tokens = detail == "low" ? 70 : detail == "high" ? 560 : detail == "original" ? 1120 : 0;
  add_media(message, MediaKind::image, image.is_object() ? image["url"] : image,
            image_tokens > 0 ? image_tokens : tokens);
}

void add_file(Message& message, const Field& data, int image_tokens) {
  if (!data) data.refuse("is missing; this server keeps no files and fetches no URL");
  const std::string& url = data.text();
  if (url.starts_with("data:image/")) return add_media(message, MediaKind::image, data, image_tokens);
  if (url.starts_with("data:audio/")) return add_media(message, MediaKind::audio, data);
  if (url.starts_with("data:video/")) return add_media(message, MediaKind::video, data, image_tokens);
  if (!url.starts_with("data:text/")) data.refuse("must be a data: URL of text, an image, audio or video");
  add_text(message, repair_utf8(decode_inline(data)));
}

}  // namespace

void add_text(Message& message, std::string_view text) {
  if (message.role == Role::system) {
    text = trim(without_billing_header(text));
    if (!message.content.empty() && !text.empty()) message.content += ' ';
  }
  message.content += message.role == Role::tool ? text : trim(text);
}

void restore_trailing_space(Message& message, const Field& content) {
  if (content.is_text()) {
    message.content += trailing_space(content.text());
  } else if (const std::vector<Field> parts = content.items(); !parts.empty()) {
    message.content += trailing_space(parts.back()["text"].text());
  }
}

void add_media(Message& message, MediaKind kind, const Field& data, int tokens) {
  if (message.media.size() == kMaxMediaInMessage) {
    data.refuse(fmt::format("is past the limit of {} files in a message", kMaxMediaInMessage));
  }
  message.media.push_back(
      {.kind = kind, .bytes = decode_inline(data), .position = message.content.size(), .tokens = tokens});
}

void add_openai_content(Message& message, const Field& content, int image_tokens) {
  if (content.is_text()) return add_text(message, content.text());
  if (content && !content.is_array()) content.refuse("must be a string or an array of parts");
  for (const Field& part : content.items()) add_openai_part(message, part, image_tokens);
}

void add_openai_part(Message& message, const Field& part, int image_tokens) {
  const std::string_view type =
      part["type"].required().one_of({"text", "input_text", "output_text", "refusal", "image_url", "input_image",
                                      "input_audio", "audio_url", "video_url", "file", "input_file"});
  if (type.ends_with("text")) add_text(message, part["text"].required().text());
  if (type == "refusal") add_text(message, part["refusal"].text());
  if (type == "image_url" || type == "input_image") add_image(message, part, image_tokens);
  if (type == "input_audio") add_media(message, MediaKind::audio, part[type]["data"]);
  if (type == "audio_url") add_media(message, MediaKind::audio, part[type]["url"]);
  if (type == "video_url") add_media(message, MediaKind::video, part[type]["url"], image_tokens);
  if (type.ends_with("file")) add_file(message, part["file"].or_else(part)["file_data"], image_tokens);
}

Role read_role(const Field& role) {
  const std::string_view name = role.required().one_of({"user", "assistant", "system", "developer"});
  return name == "user" ? Role::user : name == "assistant" ? Role::assistant : Role::system;
}

void add_message(std::vector<Message>& messages, Message message) {
  if (messages.size() == kMaxMessages) {
    throw ApiError(400, fmt::format("the conversation has over {} messages", kMaxMessages));
  }
  if (message.role == Role::system && message.content.empty() && message.media.empty()) return;
  auto place = messages.end();
  if (message.role == Role::tool) {
    while (place != messages.begin() && (place[-1].role == Role::user || place[-1].role == Role::system)) --place;
  }
  messages.insert(place, std::move(message));
}

void add_verbosity(std::vector<Message>& messages, const Field& verbosity) {
  const std::string_view level = verbosity.one_of({"medium", "low", "high"});
  if (level == "medium") return;
  if (messages.empty() || messages.front().role != Role::system) messages.insert(messages.begin(), {Role::system});
  add_text(messages.front(), level == "low" ? "Keep your answers brief." : "Answer in full detail.");
}

}  // namespace gemlet::server
