#include "cli/chat/commands.h"

#include <algorithm>
#include <cstdlib>

#include "base/fail.h"
#include "base/utf8.h"
#include "cli/chat/settings.h"
#include "cli/suggestion.h"

namespace gemlet::cli {
namespace {

struct CommandHelp {
  std::string_view name;
  std::string_view argument;
  std::string_view text;
};

constexpr CommandHelp kChatCommands[] = {
    {"/clear", "", "forget the conversation"},
    {"/retry", "", "answer the last message again"},
    {"/trim", "", "leave the oldest turns out, to make room in the context"},
    {"/save", "FILE", "write the conversation to a file"},
    {"/load", "FILE", "go on with a conversation that was saved"},
    {"/think", "[on|off]", "let the model reason before it answers"},
    {"/system", "[TEXT]", "set the instructions for the model, or remove them"},
    {"/set", "[NAME VALUE]", "change a setting such as temperature, or list them"},
    {"/image", "FILE", "put a picture or a PDF before the next message"},
    {"/audio", "FILE", "likewise a sound"},
    {"/video", "FILE", "likewise a film"},
    {"/help", "", "show this list"},
    {"/exit", "", "leave; so does Ctrl-D"},
};

Completions complete_path(std::string_view typed) {
  if (typed.starts_with('"') || typed.starts_with('\'')) typed.remove_prefix(1);
  const size_t name_start = typed.rfind('/') + 1;  // 0 if there is none.
  const std::filesystem::path folder = name_start == 0 ? "." : typed_path(typed.substr(0, name_start));
  Completions found{name_start == typed.size() ? "" : typed_path(typed.substr(name_start)).string()};
  std::error_code ignored;
  for (const auto& entry : std::filesystem::directory_iterator(folder, ignored)) {
    const std::string name = entry.path().filename().string();
    if (name.starts_with('.') && !found.typed.starts_with('.')) continue;
    found.words.push_back(entry.is_directory(ignored) ? name + "/" : name);
  }
  return found;
}

}  // namespace

std::optional<ChatCommand> parse_chat_command(std::string_view line) {
  line.remove_suffix(trailing_space(line).size());
  const std::string_view name = line.substr(0, line.find_first_of(" \t\n"));
  const bool is_name = name.size() > 1 && name[0] == '/' &&
                       name.find_first_not_of("abcdefghijklmnopqrstuvwxyz", 1) == std::string_view::npos;
  if (!is_name || (name != "/system" && line.find('\n') != std::string_view::npos)) return std::nullopt;
  return ChatCommand{name, trim(line.substr(name.size()))};
}

std::string chat_help() {
  std::string help;
  for (const auto& [name, argument, text] : kChatCommands) {
    help += fmt::format("{:<19}{}\n", fmt::format("{} {}", name, argument), text);
  }
  return help + R"("""                on a line of its own, starts and ends a message of several lines
A paste is one message. Tab completes commands and paths. Ctrl-C stops an answer.)";
}

void refuse_chat_command(const ChatCommand& command) {
  std::vector<std::string> names;
  for (const auto& [name, argument, text] : kChatCommands) {
    if (name == command.name) fail(ErrorKind::usage, "write {}{}{}", name, argument.empty() ? " alone" : " ", argument);
    names.emplace_back(name);
  }
  const std::string guess = suggest(command.name, names);
  fail(ErrorKind::usage, "'{}' is not a command; {}", command.name, guess.empty() ? "see /help" : guess);
}

bool take_force(std::string_view& argument) {
  constexpr std::string_view kForce = "--force";
  if (argument.substr(0, argument.find(' ')) == kForce) {
    argument.remove_prefix(std::min(argument.find_first_not_of(' ', kForce.size()), argument.size()));
  } else if (argument.ends_with(" --force")) {
    argument = trim(argument.substr(0, argument.size() - kForce.size()));
  } else {
    return false;
  }
  return true;
}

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

std::optional<Completions> complete_chat_line(std::string_view line) {
  const std::optional<ChatCommand> command = line == "/" ? ChatCommand{line} : parse_chat_command(line);
  if (!command) return std::nullopt;
  std::string_view typed = line.substr(std::min(line.find_first_not_of(' ', command->name.size()), line.size()));

  Completions found{std::string(line == command->name ? line : typed)};
  const auto* known = std::ranges::find(kChatCommands, command->name, &CommandHelp::name);
  if (line == command->name) {
    for (const CommandHelp& each : kChatCommands) {
      found.words.push_back(fmt::format("{}{}", each.name, each.argument.empty() ? "" : " "));
    }
  } else if (command->name == "/set") {
    for (const std::string& name : ChatSettings::names()) found.words.push_back(name + " ");
  } else if (command->name == "/think") {
    found.words = {"on", "off"};
  } else if (known != std::end(kChatCommands) && known->argument == "FILE") {
    take_force(typed);
    return complete_path(typed);
  } else {
    return std::nullopt;
  }
  return found;
}

}  // namespace gemlet::cli
