#include "server/dialects/conversation.h"

#include <fmt/format.h>

#include <algorithm>
#include <array>

#include "base/encoding/text_decoder.h"
#include "base/utf8.h"
#include "server/api_error.h"
#include "server/encodings.h"

namespace gemlet::server {
namespace {

constexpr size_t kMaxMediaInMessage = 256;
constexpr std::string_view kDataScheme = "data:";
// Of the files that have pages: PDF, TIFF and BigTIFF.
constexpr std::array<std::string_view, 5> kDocumentSignatures{
    {"%PDF-", {"II*\0", 4}, {"MM\0*", 4}, {"II+\0", 4}, {"MM\0+", 4}}};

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

int tokens_for(const Field& given_detail, int image_tokens) {
  const std::string_view detail = given_detail.one_of({"auto", "low", "high", "original"});
  if (image_tokens > 0) return image_tokens;
  return detail == "low" ? 70 : detail == "high" ? 560 : detail == "original" ? 1120 : 0;
}

// The URL is either the member itself or, with the detail, inside it.
void add_image(Message& message, const Field& part, int image_tokens) {
  const Field image = part["image_url"];
  add_media(message, MediaKind::image, image.is_object() ? image["url"] : image,
            tokens_for((image.is_object() ? image : part)["detail"], image_tokens));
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
  } else if (content.is_array() && !content.items().empty()) {
    const Field last = content.items().back();
    message.content += trailing_space((last.is_object() ? last["text"] : last).text());
  }
}

void add_media(Message& message, MediaKind kind, const Field& data, int tokens) {
  if (message.media.size() == kMaxMediaInMessage) {
    data.refuse(fmt::format("is past the limit of {} files in a message", kMaxMediaInMessage));
  }
  message.media.push_back(
      {.kind = kind, .bytes = decode_inline(data), .position = message.content.size(), .tokens = tokens});
}

void add_file(Message& message, const Field& data, int image_tokens) {
  if (!data) data.refuse("is missing; this server keeps no files and fetches no URL");
  const std::string& url = data.text();
  if (url.starts_with("data:image/")) return add_media(message, MediaKind::image, data, image_tokens);
  if (url.starts_with("data:audio/")) return add_media(message, MediaKind::audio, data);
  if (url.starts_with("data:video/")) return add_media(message, MediaKind::video, data, image_tokens);

  if (url.starts_with("data:application/pdf")) return add_media(message, MediaKind::image, data, image_tokens);

  // Clients label all sorts of text as application/..., and some give no type at all.
  std::string bytes = decode_inline(data);
  if (std::ranges::any_of(kDocumentSignatures, [&](std::string_view start) { return bytes.starts_with(start); })) {
    std::string().swap(bytes);
    return add_media(message, MediaKind::image, data, image_tokens);
  }
  data.count_memory(4 * bytes.size());  // It is decoded, which may lengthen it, and then copied twice.
  std::string text;
  try {
    text = with_line_feeds(decode_text(bytes, "the file"));
  } catch (const Error& error) {
    data.refuse(fmt::format("must be a PDF, text, or a data: URL of an image, audio or video, but {}", error.what()));
  }
  if (!message.content.empty() && !message.content.ends_with('\n')) message.content += "\n\n";
  message.content += text;  // Its first line keeps its indent.
  message.content += text.ends_with('\n') ? "\n" : "\n\n";
}

void add_openai_part(Message& message, const Field& part, int image_tokens) {
  const std::string_view type = part["type"].required().one_of(
      {"text", "input_text", "output_text", "refusal", "image_url", "input_image", "computer_screenshot", "input_audio",
       "audio_url", "video_url", "file", "input_file"});
  if (type.ends_with("text")) add_text(message, part["text"].required().text());
  if (type == "refusal") add_text(message, part["refusal"].text());
  if (type == "image_url" || type == "input_image" || type == "computer_screenshot")
    add_image(message, part, image_tokens);
  if (type == "input_audio") add_media(message, MediaKind::audio, part["audio_url"].or_else(part[type]["data"]));
  if (type == "audio_url") add_media(message, MediaKind::audio, part[type]["url"]);
  if (type == "video_url") add_media(message, MediaKind::video, part[type]["url"], image_tokens);
  if (type.ends_with("file")) {
    const Field file = part["file"].or_else(part);
    add_file(message, file["file_data"].or_else(file["file_url"]).or_else(file["file_data"]),
             tokens_for(file["detail"], image_tokens));
  }
}

Role read_role(const Field& role) {
  const std::string_view name = role.required().one_of({"user", "assistant", "system", "developer", "model"});
  return name == "user" ? Role::user : name == "assistant" || name == "model" ? Role::assistant : Role::system;
}

void add_default_system(std::vector<Message>& messages, const std::string& system) {
  if (system.empty() || std::ranges::count(messages, Role::system, &Message::role) > 0) return;
  messages.insert(messages.begin(), {Role::system, system});
}

void add_verbosity(std::vector<Message>& messages, const Field& verbosity) {
  const std::string_view level = verbosity.one_of({"medium", "low", "high"});
  if (level == "medium") return;
  if (messages.empty() || messages.front().role != Role::system) messages.insert(messages.begin(), {Role::system});
  add_text(messages.front(), level == "low" ? "Keep your answers brief." : "Answer in full detail.");
}

}  // namespace gemlet::server
