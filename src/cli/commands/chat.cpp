
#include <cstdlib>
#include <optional>
#include <utility>

#include "base/fail.h"
#include "base/utf8.h"
#include "cli/answer.h"
#include "cli/input.h"
#include "cli/line_editor.h"
#include "cli/model.h"
#include "cli/signals.h"
#include "cli/standard_input.h"
#include "cli/statistics.h"
#include "cli/terminal.h"
#include "os/console.h"

namespace gemlet::cli {
namespace {

constexpr std::string_view kFence = R"(""")";
constexpr std::string_view kHelp = R"(/clear           forget the conversation
/think [on|off]  let the model reason before it answers
/system [TEXT]   set the instructions for the model, or remove them
/image FILE      put a picture before the next message; likewise /audio and /video
/help            show this list
/exit            leave; so does Ctrl-D
"""              on a line of its own, starts and ends a message of several lines
Ctrl-C stops an answer.)";

// The user's messages, from a terminal or from a pipe.
class ChatInput {
 public:
  ChatInput() {
    if (is_terminal(StandardStream::input) && is_terminal(StandardStream::errors)) editor_.emplace();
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
    }
    return text;
  }

  std::optional<LineEditor> editor_;
  StandardInput input_;
};

// A path as people type it, or as a terminal pastes a dropped file: in quotes, with backslashes, or from "~/".
std::filesystem::path typed_path(std::string_view typed) {
  std::error_code error;
  if (std::filesystem::exists(typed, error)) return typed;
  std::string path;
  if (typed.size() > 1 && typed.front() == typed.back() && (typed.front() == '"' || typed.front() == '\'')) {
    path = typed.substr(1, typed.size() - 2);
  } else {
    for (size_t index = 0; index < typed.size(); ++index) {
      if (typed[index] == '\\' && index + 1 < typed.size()) ++index;
      path += typed[index];
    }
  }
  const char* home = std::getenv("HOME");
  return home != nullptr && path.starts_with("~/") ? home + path.substr(1) : path;
}

std::optional<MediaKind> kind_attached_by(std::string_view command) {
  if (command == "/image") return MediaKind::image;
  if (command == "/audio") return MediaKind::audio;
  if (command == "/video") return MediaKind::video;
  return std::nullopt;
}

class Conversation {
 public:
  explicit Conversation(const Arguments& arguments)
      : arguments_(arguments),
        attached_(read_media(arguments)),
        engine_(load_model(arguments)),
        request_(arguments.request),
        system_(arguments.system.value_or("")),
        think_(arguments.think) {
    // A fault in a file, or a model that cannot chat, would otherwise fail every turn.
    engine_.prompt_ids(Chat{.messages = {{.media = attached_}}}, stop_requested);
    engine_.load();
  }

  bool has_attachments() const { return !attached_.empty(); }

  // A turn that throws, or that is stopped before its answer starts, leaves the turns and attachments as they were.
  // False if the answer does not fit the schema.
  bool answer(const std::string& text) {
    const Message question{.content = text, .media = attached_};
    Chat chat{.think = think_};
    if (!system_.empty()) chat.messages.push_back({Role::system, system_});
    chat.messages.insert(chat.messages.end(), turns_.begin(), turns_.end());
    chat.messages.push_back(question);
    request_.prompt = std::move(chat);

    const Reply reply = stream_answer(engine_, request_);
    const bool stopped = reply.finish_reason == FinishReason::cancelled;
    report_if_cut_short(engine_, request_, reply);
    report(stopped ? "Stopped." : describe(reply.stats));
    if (stopped && reply.text.empty()) return true;
    attached_.clear();
    turns_.push_back(question);
    turns_.push_back({Role::assistant, reply.text, reply.reasoning});
    return check_fits_schema(request_, reply);
  }

  void obey(std::string_view command, std::string_view argument) {
    if (command == "/clear") {
      turns_.clear();
      attached_.clear();
      report("The conversation is forgotten.");
    } else if (command == "/think" && (argument.empty() || argument == "on" || argument == "off")) {
      think_ = argument.empty() ? !think_ : argument == "on";
      report(think_ ? "Thinking is on." : "Thinking is off.");
    } else if (command == "/system") {
      system_ = argument;
      report(system_.empty() ? "The instructions are removed." : "The instructions are set.");
    } else if (const std::optional<MediaKind> kind = kind_attached_by(command)) {
      if (argument.empty()) fail(ErrorKind::usage, "{} needs the path of a file", command);
      attach(read_media({*kind, typed_path(argument)}, arguments_));
    } else if (command == "/help") {
      report(kHelp);
    } else {
      fail(ErrorKind::usage, "'{}{}{}' is not a command; see /help", command, argument.empty() ? "" : " ", argument);
    }
  }

 private:
  // The file is tried at once, so that a fault in it does not cost the message.
  void attach(Media media) {
    const size_t tokens = engine_.prompt_ids(RawText{.media = {media}}, stop_requested).size() - 1;
    report(fmt::format("{} ({} tokens) goes with the next message.", media.path.string(), tokens));
    attached_.push_back(std::move(media));
  }

  const Arguments& arguments_;
  std::vector<Media> attached_;  // For the next message.
  Engine engine_;
  Request request_;
  std::string system_;
  bool think_;
  std::vector<Message> turns_;
};

// "/help" is a command, but "/etc/hosts is empty" is a message.
bool is_command(std::string_view word) {
  return word.size() > 1 && word[0] == '/' &&
         word.find_first_not_of("abcdefghijklmnopqrstuvwxyz", 1) == std::string_view::npos;
}

int converse(const Arguments& arguments) {
  Conversation conversation(arguments);
  ChatInput reader;
  if (reader.interactive()) report("Type a message, /help for commands, or /exit to leave.");

  int status = kSuccess;
  while (const std::optional<std::string> message = reader.read()) {
    const std::string word = message->substr(0, message->find_first_of(" \t"));
    if (word == "/exit" || word == "/quit") break;
    try {
      if (is_command(word)) {
        conversation.obey(word, trim(std::string_view(*message).substr(word.size())));
      } else if (!trim(*message).empty() && !conversation.answer(*message) && !reader.interactive()) {
        status = kFailure;
      }
    } catch (const Error& error) {
      report_error(error.what());
      if (error.kind() == ErrorKind::context) report("Send a shorter message, or /clear to start afresh.");
      if (conversation.has_attachments()) report("What was attached still goes with the next message.");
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
