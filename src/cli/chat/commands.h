// The words of the terminal chat: which lines are commands, and how they are completed.
#pragma once

#include <filesystem>
#include <optional>
#include <string>
#include <string_view>

#include "cli/line_editor.h"

namespace gemlet::cli {

struct ChatCommand {
  std::string_view name;  // With its slash.
  std::string_view argument;
};

// "/help" is a command, but "/etc/hosts is empty" is a message. So is a text of several lines, except after /system.
std::optional<ChatCommand> parse_chat_command(std::string_view line);

std::string chat_help();
[[noreturn]] void refuse_chat_command(const ChatCommand& command);

// Removes "--force" from the start or the end of an argument, and says whether it was there.
bool take_force(std::string_view& argument);

// A path as people type it, or as a terminal pastes a dropped file: in quotes, with backslashes, or from "~/".
std::filesystem::path typed_path(std::string_view typed);

std::optional<Completions> complete_chat_line(std::string_view line);

}  // namespace gemlet::cli
