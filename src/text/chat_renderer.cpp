#include "text/chat_renderer.h"

#include <algorithm>
#include <string>

#include "base/fail.h"
#include "text/markers.h"
#include "text/prompt_writer.h"
#include "text/tool_syntax.h"
#include "text/utf8.h"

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

// Clients that do not keep reasoning apart send it back inside the answer.
std::string without_thoughts(std::string_view text) {
  std::string kept;
  while (!text.empty()) {
    const std::string_view part = text.substr(0, text.find(kChannelClose));
    kept += part.substr(0, part.find(kChannelOpen));
    text.remove_prefix(std::min(text.size(), part.size() + kChannelClose.size()));
  }
  return kept;
}

// The name of the function that gave the result at `index`. Order decides where ids are missing or repeated.
std::string_view function_name(std::span<const ToolCall> calls, const Message& result, size_t index) {
  if (index < calls.size() && calls[index].id == result.tool_call_id) return calls[index].name;
  const auto call = std::ranges::find(calls, result.tool_call_id, &ToolCall::id);
  return call == calls.end() ? std::string_view("unknown") : call->name;
}

class ChatRenderer {
 public:
  ChatRenderer(const Tokenizer& tokenizer, ChatStyle style) : out_(tokenizer), style_(style) {}

  void write_preamble(const Message* system, std::span<const Tool> tools) {
    if (system == nullptr && tools.empty() && !style_.think) return;
    open_turn("system");
    if (style_.think) out_.marker(kThink).text("\n");
    if (system != nullptr) out_.text(trim(system->content));
    for (const Tool& tool : tools) write_declaration(out_, tool);
    close_turn();
  }

  void write_turn(std::string_view role, std::string_view content) {
    leave_model_turn();
    open_turn(role);
    out_.text(trim(content));
    close_turn();
  }

  void write_assistant(const Message& message, std::span<const Message> results, bool with_reasoning) {
    if (position_ == Position::between_turns) open_turn("model");
    if (with_reasoning && !message.reasoning.empty()) {
      open_thought().text(message.reasoning).text("\n").marker(kChannelClose);
    }
    out_.text(trim(without_thoughts(message.content)));
    for (const ToolCall& call : message.tool_calls) write_call(out_, call);
    for (size_t index = 0; index < results.size(); ++index) {
      write_result(out_, function_name(message.tool_calls, results[index], index), results[index].content);
    }

    position_ = message.tool_calls.empty() ? Position::after_text
                : results.empty()          ? Position::after_calls
                                           : Position::after_results;
    if (position_ == Position::after_calls) out_.marker(kResultOpen);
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

  // The request for results ends a turn by itself.
  void leave_model_turn() {
    if (position_ == Position::after_text || position_ == Position::after_results) close_turn();
    position_ = Position::between_turns;
  }

  PromptWriter out_;
  ChatStyle style_;
  Position position_ = Position::between_turns;
};

}  // namespace

std::vector<int32_t> render_chat(const Tokenizer& tokenizer, std::span<const Message> messages,
                                 std::span<const Tool> tools, ChatStyle style) {
  check_tool_messages(messages);
  const auto is_user = [](const Message& message) { return message.role == Role::user; };
  const auto is_result = [](const Message& message) { return message.role == Role::tool; };
  const auto after_last_user = std::find_if(messages.rbegin(), messages.rend(), is_user).base();

  ChatRenderer renderer(tokenizer, style);
  auto next = messages.begin();
  const bool has_system = !messages.empty() && next->role == Role::system;
  renderer.write_preamble(has_system ? &*next++ : nullptr, tools);

  while (next != messages.end()) {
    const auto message = next;
    next = std::find_if_not(message + 1, messages.end(), is_result);
    if (message->role == Role::assistant) {
      renderer.write_assistant(*message, {message + 1, next}, /*with_reasoning=*/message >= after_last_user);
    } else {
      renderer.write_turn(is_user(*message) ? "user" : "system", message->content);
    }
  }
  return renderer.finish();
}

}  // namespace gemlet
