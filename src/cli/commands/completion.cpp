#include <memory>

#include "cli/command_line.h"
#include "cli/terminal.h"
#include "completion_scripts.h"

namespace gemlet::cli {

Action completion_command(Flags& flags, Arguments& /*arguments*/) {
  const auto chosen = std::make_shared<std::string>();
  std::vector<std::string> shells;
  for (const auto& [shell, script] : kCompletionScripts) shells.emplace_back(shell);
  flags.choice("shell", shells, "The shell to print the script for",
               [chosen](const std::string& shell) { *chosen = shell; });
  flags.require_once("shell");
  return [chosen] {
    for (const auto& [shell, script] : kCompletionScripts) {
      if (shell == *chosen) print(script);
    }
    return kSuccess;
  };
}

}  // namespace gemlet::cli
