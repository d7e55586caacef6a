#include <optional>

#include "base/utf8.h"
#include "cli/chat/conversation.h"
#include "cli/command_line.h"
#include "cli/signals.h"
#include "cli/standard_input.h"
#include "cli/terminal.h"
#include "os/console.h"

namespace gemlet::cli {
namespace {

constexpr std::string_view kFence = R"(""")";

// The user's messages, from a terminal or from a pipe.
class ChatInput {
 public:
  ChatInput() {
    if (!is_terminal(StandardStream::input) || !is_terminal(StandardStream::errors)) return;
    const auto stands_alone = [](std::string_view line) { return trim(line) == kFence || parse_chat_command(line); };
    editor_.emplace(LineEditor::Hooks{complete_chat_line, stands_alone});
  }

  bool interactive() const { return editor_.has_value(); }

  // Nothing at the end of the input. On a terminal, Ctrl-C abandons what was typed.
  std::optional<std::string> read() {
    try {
      std::optional<std::string> line = read_line("> ");
      return line && trim(*line) == kFence ? read_to_fence() : line;
    } catch (const Error& error) {
      if (error.kind() != ErrorKind::cancelled || !interactive()) throw;
      carry_on();
      report("Type /exit or press Ctrl-D to leave.");
      return "";
    }
  }

 private:
  std::optional<std::string> read_line(const char* prompt) {
    return editor_ ? editor_->read_line(prompt) : input_.read_line();
  }

  // The text starts with a newline, so that it is never taken for a command.
  std::string read_to_fence() {
    std::string text;
    for (auto line = read_line(". "); line && trim(*line) != kFence; line = read_line(". ")) {
      text.append("\n").append(*line);
      // A paste may bring the closing fence with it.
      if (const size_t last = text.rfind('\n'); trim(text.substr(last)) == kFence) return text.erase(last);
    }
    return text;
  }

  std::optional<LineEditor> editor_;
  StandardInput input_;
};

int converse(const Arguments& arguments) {
  Conversation conversation(arguments);
  ChatInput reader;
  if (reader.interactive()) report("Type a message, /help for commands, or /exit to leave.");

  int status = kSuccess;
  while (const std::optional<std::string> message = reader.read()) {
    const std::optional<ChatCommand> command = parse_chat_command(*message);
    if (command && (command->name == "/exit" || command->name == "/quit")) break;
    try {
      const bool fits = command ? conversation.obey(*command) : trim(*message).empty() || conversation.answer(*message);
      if (!fits && !reader.interactive()) status = kFailure;
    } catch (const Error& error) {
      report_error(error.what());
      conversation.advise_after(error);
      if (!reader.interactive()) status = kFailure;  // A script must learn that an answer is missing.
    }
    carry_on();
  }
  return status;
}

}  // namespace

Action chat_command(Flags& flags, Arguments& arguments) {
  add_model(flags, arguments);
  add_chat_format(flags, arguments);
  add_sampling(flags, arguments.request);
  add_machine(flags, arguments.options);
  return [&arguments] { return converse(arguments); };
}

}  // namespace gemlet::cli
