#include "cli/chat/saved.h"

#include <fmt/format.h>

#include "base/encoding/text_decoder.h"
#include "base/fail.h"
#include "base/numbers.h"
#include "base/units.h"
#include "os/file.h"
#include "os/output_file.h"
#include "os/signals.h"
#include "server/api_error.h"
#include "server/dialects/conversation.h"
#include "server/encodings.h"

namespace gemlet::cli {
namespace {

constexpr uint64_t kLargestConversation = 256 * kMiB;

void check_room_to_save(uint64_t bytes) {
  if (bytes <= kLargestConversation) return;
  fail(ErrorKind::io, "with its media, the conversation is past the limit of {} for a file",
       format_bytes(kLargestConversation));
}

// A large file was left on disk when it was attached.
std::string base64_of(const Media& media) {
  if (!media.bytes.empty()) return server::encode_base64(media.bytes);
  const File file(media.path);
  check_room_to_save(file.size());
  std::string bytes(file.size(), '\0');
  file.read(0, {reinterpret_cast<uint8_t*>(bytes.data()), bytes.size()});
  return server::encode_base64(bytes);
}

server::JsonText media_part(const Media& media) {
  const char* type = media.kind == MediaKind::image   ? "image_url"
                     : media.kind == MediaKind::audio ? "audio_url"
                                                      : "video_url";
  const std::string url = "data:application/octet-stream;base64," + base64_of(media);
  return server::object({{"type", type}, {type, server::object({{"url", url}})}});
}

server::JsonText content_json(const Message& message) {
  if (message.media.empty()) return message.content;
  server::JsonText parts = server::array();
  size_t written = 0;
  const auto add_text_until = [&](size_t end) {
    if (end == written) return;
    parts.push(server::object({{"type", "text"}, {"text", message.content.substr(written, end - written)}}));
    written = end;
  };
  for (const Media& media : message.media) {
    add_text_until(media.position);
    check_room_to_save(parts.push(media_part(media)).text().size());
  }
  add_text_until(message.content.size());
  return parts;
}

Message read_saved_message(const server::Field& item) {
  Message message{.role = server::read_role(item["role"]), .reasoning = item["reasoning_content"].text()};
  if (!item["tool_calls"].items().empty()) item["tool_calls"].refuse("cannot be loaded, as the chat has no tools");
  const server::Field content = item["content"].required();
  if (!content.is_array()) {
    message.content = content.text();
    return message;
  }
  for (const server::Field& part : content.items()) server::add_openai_part(message, part, /*image_tokens=*/0);
  return message;
}

}  // namespace

void save_messages(const std::vector<Message>& messages, const std::filesystem::path& path) {
  std::error_code error;
  const std::filesystem::path target = std::filesystem::weakly_canonical(path, error);  // A link stays a link.
  if (error) fail(ErrorKind::io, "cannot write {}: {}", path.string(), error.message());
  OutputFile file(make_private_file(target));
  const RemoveOnExit if_unfinished(file.path());
  file.append(R"({"messages":[)");
  for (const Message& message : messages) {
    const char* role = message.role == Role::system ? "system" : message.role == Role::user ? "user" : "assistant";
    server::JsonText item = server::object({{"role", role}, {"content", content_json(message)}});
    if (!message.reasoning.empty()) item.add("reasoning_content", message.reasoning);
    file.append(&message == &messages.front() ? "\n" : ",\n");
    file.append(item.text());
  }
  file.append("\n]}\n");
  check_room_to_save(file.size());
  file.publish_as(target);
}

std::vector<Message> load_messages(const std::filesystem::path& path) try {
  const server::JsonValue root = server::parse_json(read_text_file(path, kLargestConversation));
  const server::Field whole(root);
  std::vector<Message> messages;
  for (const server::Field& item : (whole.is_array() ? whole : whole["messages"].required()).items()) {
    messages.push_back(read_saved_message(item));
  }
  return messages;
} catch (const server::ApiError& error) {
  std::string complaint = error.what();
  if (constexpr std::string_view kSubject = "the request"; complaint.starts_with(kSubject)) {
    complaint.replace(0, kSubject.size(), "it");
  }
  fail(ErrorKind::io, "{} is not a saved conversation: {}", path.string(), complaint);
}

}  // namespace gemlet::cli
