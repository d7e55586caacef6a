#include "server/dialects/history.h"

#include <fmt/format.h>

#include <algorithm>
#include <array>
#include <iterator>
#include <span>
#include <utility>

#include "gemlet/limits.h"
#include "server/dialects/conversation.h"
#include "server/dialects/unread_options.h"

namespace gemlet::server {
namespace {

constexpr size_t kMaxMessages = 10'000;
constexpr size_t kMaxLeftOut = 1024;        // Warnings about one request.
constexpr size_t kLongestReference = 1024;  // A part that only names a file may still tell the model something.
constexpr std::string_view kUnreadableNote = "[An attachment here could not be read.]";

using Messages = std::vector<Message>;

bool holds_file(const Field& part) {
  if (!part.is_object() || !part["type"].is_text()) return false;
  return std::ranges::any_of(std::array{"image", "audio", "video", "file", "document", "screenshot"},
                             [&](const char* word) { return part["type"].text().find(word) != std::string::npos; });
}

// Before the media from `first_moved` on.
void insert_text(Message& message, size_t position, std::string_view text, size_t first_moved) {
  message.content.insert(position, text);
  for (Media& media : std::span(message.media).subspan(first_moved)) media.position += text.size();
}

void absorb_turn(Message& turn, Message& next) {
  for (Media& media : next.media) {
    media.position += turn.content.size();
    turn.media.push_back(std::move(media));
  }
  turn.content += next.content;
  turn.reasoning += next.reasoning;
  std::ranges::move(next.tool_calls, std::back_inserter(turn.tool_calls));
}

// Some clients give each call of a turn, and its text, a message of its own. Joins those that end at `end`, from the
// first with a call on, and returns their new end.
Messages::iterator join_calls(Messages& messages, Messages::iterator end) {
  auto first = end;
  for (auto turn = end; turn != messages.begin() && turn[-1].role == Role::assistant; --turn) {
    if (!turn[-1].tool_calls.empty()) first = turn - 1;
  }
  if (first == end) return end;
  for (auto next = first + 1; next != end; ++next) absorb_turn(*first, *next);
  return messages.erase(first + 1, end);
}

// Whether `result`, put at `place`, would follow a call that it may answer.
bool follows_its_call(const Messages& messages, Messages::const_iterator place, const Message& result) {
  size_t answered = 0;
  for (; place != messages.begin() && place[-1].role == Role::tool; --place) ++answered;
  if (place == messages.begin()) return false;
  const std::vector<ToolCall>& calls = place[-1].tool_calls;
  return answered < calls.size() || std::ranges::count(calls, result.tool_call_id, &ToolCall::id) > 0;
}

std::string name_of_call(const Messages& messages, const std::string& id) {
  for (auto message = messages.rbegin(); message != messages.rend() && !id.empty(); ++message) {
    const auto call = std::ranges::find(message->tool_calls, id, &ToolCall::id);
    if (call != message->tool_calls.end()) return " to " + call->name;
  }
  return {};
}

// The file is lent to a prompt of its own, so that it is not held twice.
bool is_readable(Media& media, const Request& request, const Model& model, Warnings& warnings) {
  Prompt alone = RawText();
  Media& lent = std::get<RawText>(alone).media.emplace_back(std::move(media));
  const size_t position = std::exchange(lent.position, 0);
  bool readable = true;
  try {
    model.prompt_ids(alone, request.should_stop, request.account);
  } catch (const Error& error) {
    readable = !may_be_about_a_file(error);
    if (!readable)
      warn(warnings, fmt::format("a file of an earlier turn or a tool's result was left out: {}", error.what()));
  }
  lent.position = position;
  media = std::move(lent);
  return readable;
}

}  // namespace

bool PartReader::must_accept(const Message& message) const {
  return is_past || message.role == Role::tool || message.role == Role::assistant;
}

void PartReader::add(Message& message, const Field& part, const std::function<void()>& read) const {
  try {
    read();
  } catch (const ApiError& error) {
    if (!must_accept(message)) throw;
    if (part.is_text() && message.role != Role::tool) return add_text(message, part.text());
    if (message.role != Role::assistant) {
      const std::string shown = part.text_or_json();
      const bool is_file = !part || holds_file(part);
      if (is_file) add_text(message, kUnreadableNote);
      if (!is_file || shown.size() <= kLongestReference) add_text(message, shown + "\n");
      if (!is_file) return;
    }
    warn(warnings, fmt::format("a part of the conversation was left out: {}", error.what()));
  }
}

void PartReader::add_content(Message& message, const Field& content,
                             const std::function<void(const Field&)>& read) const {
  if (content.is_array()) {
    for (const Field& part : content.items()) add(message, part, [&] { read(part); });
  } else if (content.is_object() && must_accept(message)) {
    add(message, content, [&] { read(content); });
  } else if (content.is_text() || must_accept(message)) {
    add_text(message, content.text_or_json());
  } else if (content) {
    content.refuse("must be a string or an array of parts");
  }
}

void PartReader::add_openai_content(Message& message, const Field& content) const {
  add_content(message, content, [&](const Field& part) { add_openai_part(message, part, image_tokens); });
}

void PartReader::add_images(Message& message, const Field& images) const {
  for (const Field& image : entries_of(images)) {
    add(message, {}, [&] {
      add_media(message, MediaKind::image, image, image_tokens);
      Media& file = message.media.back();
      const bool is_wav =
          file.bytes.size() > 12 && file.bytes.starts_with("RIFF") && file.bytes.compare(8, 4, "WAVE") == 0;
      if (is_wav) file = {.kind = MediaKind::audio, .bytes = std::move(file.bytes), .position = file.position};
    });
  }
}

size_t count_past(const std::vector<Field>& messages) {
  size_t count = 0;
  for (size_t index = 0; index + 1 < messages.size(); ++index) {  // A last one of the model's is yet to be finished.
    const std::string& role = messages[index]["role"].text();
    const std::string& type = messages[index]["type"].text();
    const bool is_models =
        role == "assistant" || role == "model" || type == "item_reference" || type.ends_with("_call");
    if (is_models) count = index;
  }
  return count;
}

void add_message(Messages& messages, Message message) {
  if (messages.size() == kMaxMessages) {
    throw ApiError(400, fmt::format("the conversation has over {} messages", kMaxMessages));
  }
  if (message.role == Role::system && message.content.empty() && message.media.empty()) return;
  if (message.role == Role::tool) {
    auto place = messages.end();
    while (place != messages.begin() && (place[-1].role == Role::user || place[-1].role == Role::system)) --place;
    place = join_calls(messages, place);
    if (follows_its_call(messages, place, message)) {
      messages.insert(place, std::move(message));
      return;
    }
    insert_text(message, 0, fmt::format("The result of a tool call{}:\n", name_of_call(messages, message.tool_call_id)),
                0);
    message.role = Role::user;
  }
  messages.push_back(std::move(message));
}

std::vector<Field> entries_of(const Field& list) {
  if (list.is_array()) return list.items();
  return is_neutral(list) ? std::vector<Field>() : std::vector{list};
}

bool may_be_about_a_file(const Error& error) {
  return error.kind() == ErrorKind::media || dynamic_cast<const TooLargeError*>(&error) != nullptr;
}

bool leave_out_unreadable_files(Request& request, const Model& model, Warnings& warnings) {
  auto* chat = std::get_if<Chat>(&request.prompt);
  if (chat == nullptr) return false;
  bool is_past = false;
  bool found = false;
  for (auto message = chat->messages.rbegin(); message != chat->messages.rend(); ++message) {
    is_past = is_past || (message->role == Role::assistant && message != chat->messages.rbegin());
    if (!is_past && message->role != Role::tool && message->tool_call_id.empty()) continue;
    for (size_t index = message->media.size(); index-- > 0;) {
      if (is_readable(message->media[index], request, model, warnings)) continue;
      insert_text(*message, message->media[index].position, kUnreadableNote, index);
      message->media.erase(message->media.begin() + static_cast<ptrdiff_t>(index));
      found = true;
    }
  }
  return found;
}

void warn(Warnings& warnings, std::string text) {
  if (warnings.size() < kMaxLeftOut) warnings.push_back(std::move(text));
}

void warn_left_out(std::string_view noun, const Field& type, Warnings& warnings) {
  warn(warnings, fmt::format("the {} {} was left out", noun, excerpt(type.text())));
}

}  // namespace gemlet::server
