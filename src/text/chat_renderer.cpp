#include "text/chat_renderer.h"

#include <algorithm>
#include <string>

#include "base/fail.h"
#include "base/utf8.h"
#include "text/markers.h"
#include "text/tool_syntax.h"

namespace gemlet {
namespace {

// Where the prompt stands between two messages.
enum class Position {
  between_turns,
  after_text,   // In a model turn that is still open, as are the next two.
  after_calls,  // No result came.
  after_results,
};

void check_tool_messages(std::span<const Message> messages) {
  bool has_calls = false;
  for (size_t index = 0; index < messages.size(); ++index) {
    const Message& message = messages[index];
    if (message.role != Role::assistant && !message.tool_calls.empty()) {
      fail(ErrorKind::usage, "Message {} has tool calls, which only an assistant's message may have.", index + 1);
    }
    if (message.role != Role::tool) {
      has_calls = !message.tool_calls.empty();
    } else if (!has_calls) {
      fail(ErrorKind::usage,
           "Message {} is a tool result, but follows no call. Put it right after the assistant's message that made the "
           "call.",
           index + 1);
    }
  }
}

void check_continuation(std::span<const Message> messages) {
  if (messages.empty() || messages.back().role != Role::assistant || !messages.back().tool_calls.empty()) {
    fail(ErrorKind::usage, "To be continued, the last message must be the assistant's, and have no tool calls.");
  }
}

// The text before each of `media`, and then the text after the last.
std::vector<std::string_view> split_at(std::string_view text, std::span<const Media> media) {
  std::vector<std::string_view> parts;
  size_t start = 0;
  for (const Media& item : media) {
    if (item.position < start || item.position > text.size()) {
      fail(ErrorKind::usage, "Media must come in order and within their text, but one is at byte {} of {}.",
           item.position, text.size());
    }
    parts.push_back(text.substr(start, item.position - start));
    start = item.position;
  }
  parts.push_back(text.substr(start));
  return parts;
}

// Clients that do not keep reasoning apart send it back at the start of the answer. Any other marker there is a word
// of the answer, which may well be about Gemma's format.
std::string_view without_thoughts(std::string_view text) {
  const std::string opening = std::string(kChannelOpen).append(trim(kThoughtLabel));
  while ((text = trim(text)).starts_with(opening)) {
    const std::string_view rest = text.substr(opening.size());
    const size_t close = rest.find(kChannelClose);
    if (close == rest.npos || (close > 0 && !trim(rest.substr(0, 1)).empty())) break;
    text = rest.substr(close + kChannelClose.size());
  }
  return text;
}

bool starts_with_think(const Message& message) {
  if (message.role != Role::system) return false;
  const size_t size = message.media.empty() ? message.content.size() : message.media[0].position;
  return trim(std::string_view(message.content).substr(0, size)).starts_with(kThink);
}

// The name of the function that gave the result at `index`. Order decides where ids are missing or repeated.
std::string_view function_name(std::span<const ToolCall> calls, const Message& result, size_t index) {
  if (index < calls.size() && calls[index].id == result.tool_call_id) return calls[index].name;
  const auto call = std::ranges::find(calls, result.tool_call_id, &ToolCall::id);
  return call == calls.end() ? std::string_view("unknown") : call->name;
}

class ChatRenderer {
 public:
  ChatRenderer(const Tokenizer& tokenizer, ChatStyle style, const MediaWriter& write_media, PromptLimits limits)
      : out_(tokenizer, /*raw=*/false, limits), style_(style), write_media_(write_media) {}

  void write_preamble(const Message* system, std::span<const Tool> tools) {
    if (system == nullptr && tools.empty() && !style_.think) return;
    open_turn("system");
    if (style_.think) out_.marker(kThink).text("\n");
    if (system != nullptr) write_content(*system);
    for (const Tool& tool : tools) write_declaration(out_, tool);
    close_turn();
  }

  void write_turn(const Message& message) {
    if (starts_with_think(message) && trim(message.content) == kThink && message.media.empty()) return;
    leave_model_turn();
    open_turn(message.role == Role::user ? "user" : "system");
    write_content(message);
    close_turn();
  }

  void write_assistant(const Message& message, std::span<const Message> results, bool with_reasoning) {
    if (position_ == Position::between_turns) open_turn("model");
    if (with_reasoning && !message.reasoning.empty()) {
      open_thought().text(message.reasoning).text("\n").marker(kChannelClose);
    }
    write_content(message);
    for (const ToolCall& call : message.tool_calls) write_call(out_, call);
    for (size_t index = 0; index < results.size(); ++index) {
      write_result(out_, function_name(message.tool_calls, results[index], index), results[index].content);
      for (const Media& media : results[index].media) write_media_(out_, media);
    }

    position_ = message.tool_calls.empty() ? Position::after_text
                : results.empty()          ? Position::after_calls
                                           : Position::after_results;
    if (position_ == Position::after_calls) out_.marker(kResultOpen);
  }

  // Ends inside the answer that `start` begins, with the white space at its end kept.
  std::vector<int32_t> finish_within(const Message& start) {
    if (start.reasoning.empty() && position_ == Position::between_turns) {
      if (trim(start.content).empty() && start.media.empty()) return finish();
      open_turn("model");
      if (style_.empty_thought_when_off) open_thought().marker(kChannelClose);
      position_ = Position::after_text;
    }
    write_assistant(start, {}, /*with_reasoning=*/true);
    return out_.text(trailing_space(split_at(start.content, start.media).back())).finish();
  }

  // Ends with the cue for the model to speak.
  std::vector<int32_t> finish() {
    if (position_ == Position::after_results) {
      if (style_.think) open_thought();
    } else if (position_ != Position::after_calls) {
      leave_model_turn();
      open_turn("model");
      if (!style_.think && style_.empty_thought_when_off) open_thought().marker(kChannelClose);
    }
    return out_.finish();
  }

 private:
  void open_turn(std::string_view role) { out_.marker(kTurnOpen).text(role).text("\n"); }
  void close_turn() { out_.marker(kTurnClose).text("\n"); }
  PromptWriter& open_thought() { return out_.marker(kChannelOpen).text(kThoughtLabel); }

  void write_content(const Message& message) {
    const std::vector<std::string_view> parts = split_at(message.content, message.media);
    for (size_t index = 0; index < parts.size(); ++index) {
      if (index > 0) write_media_(out_, message.media[index - 1]);
      std::string_view text = trim(parts[index]);
      if (index == 0 && message.role == Role::assistant) text = without_thoughts(text);
      if (index == 0 && starts_with_think(message)) text = trim(text.substr(kThink.size()));
      out_.text(text);
    }
  }

  // The request for results ends a turn by itself.
  void leave_model_turn() {
    if (position_ == Position::after_text || position_ == Position::after_results) close_turn();
    position_ = Position::between_turns;
  }

  PromptWriter out_;
  ChatStyle style_;
  const MediaWriter& write_media_;
  Position position_ = Position::between_turns;
};

}  // namespace

std::vector<int32_t> render_chat(const Tokenizer& tokenizer, std::span<const Message> messages,
                                 std::span<const Tool> tools, ChatStyle style, const MediaWriter& write_media,
                                 PromptLimits limits) {
  check_tool_messages(messages);
  if (style.continue_last) check_continuation(messages);
  const auto is_user = [](const Message& message) { return message.role == Role::user; };
  const auto is_result = [](const Message& message) { return message.role == Role::tool; };
  const auto after_last_user = std::find_if(messages.rbegin(), messages.rend(), is_user).base();

  style.think |= asks_to_think(messages);
  ChatRenderer renderer(tokenizer, style, write_media, limits);
  auto next = messages.begin();
  const bool has_system = !messages.empty() && next->role == Role::system;
  renderer.write_preamble(has_system ? &*next++ : nullptr, tools);

  while (next != messages.end()) {
    const auto message = next;
    next = std::find_if_not(message + 1, messages.end(), is_result);
    if (style.continue_last && next == messages.end()) return renderer.finish_within(*message);
    if (message->role == Role::assistant) {
      const bool is_preserved = style.preserve_thinking && !message->tool_calls.empty();
      renderer.write_assistant(*message, {message + 1, next}, message >= after_last_user || is_preserved);
    } else {
      renderer.write_turn(*message);
    }
  }
  return renderer.finish();
}

bool asks_to_think(std::span<const Message> messages) { return std::ranges::any_of(messages, starts_with_think); }

std::vector<int32_t> render_raw(const Tokenizer& tokenizer, std::string_view text, std::span<const Media> media,
                                const MediaWriter& write_media, PromptLimits limits) {
  std::vector<std::string_view> parts = split_at(text, media);
  const auto first = std::ranges::find_if_not(parts, &std::string_view::empty);
  if (first != parts.end() && first->starts_with(kBegin)) first->remove_prefix(kBegin.size());

  PromptWriter out(tokenizer, /*raw=*/true, limits);
  for (size_t index = 0; index < media.size(); ++index) write_media(out.text(parts[index]), media[index]);
  return out.text(parts.back()).finish();
}

std::vector<int32_t> render_embedding_input(const Tokenizer& tokenizer, std::string_view task_prompt,
                                            std::string_view text, std::span<const Media> media,
                                            const MediaWriter& write_media, PromptLimits limits) {
  const std::vector<std::string_view> parts = split_at(text, media);
  PromptWriter out(tokenizer, /*raw=*/false, limits);
  out.text(task_prompt);
  for (size_t index = 0; index < media.size(); ++index) write_media(out.text(parts[index]), media[index]);
  return out.text(parts.back()).marker(kEnd).finish();
}

}  // namespace gemlet
