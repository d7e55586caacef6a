#pragma once

#include <functional>
#include <span>

#include "cli/arguments.h"

namespace gemlet::cli {

constexpr int kSuccess = 0;
constexpr int kFailure = 1;
constexpr int kWrongCall = 2;

// Does what was asked. Returns the exit status, or throws.
using Action = std::function<int()>;

// Each declares a command's flags, and returns what to do once they have been parsed.
Action run_command(Flags& flags, Arguments& arguments);
Action chat_command(Flags& flags, Arguments& arguments);
Action embed_command(Flags& flags, Arguments& arguments);
Action transcribe_command(Flags& flags, Arguments& arguments);
Action batch_command(Flags& flags, Arguments& arguments);
Action serve_command(Flags& flags, Arguments& arguments);
Action inspect_command(Flags& flags, Arguments& arguments);
Action bench_command(Flags& flags, Arguments& arguments);
Action tokenize_command(Flags& flags, Arguments& arguments);
Action trace_command(Flags& flags, Arguments& arguments);
Action diff_command(Flags& flags, Arguments& arguments);
Action doctor_command(Flags& flags, Arguments& arguments);
Action eval_command(Flags& flags, Arguments& arguments);
Action convert_command(Flags& flags, Arguments& arguments);
Action pull_command(Flags& flags, Arguments& arguments);
Action list_command(Flags& flags, Arguments& arguments);
Action rm_command(Flags& flags, Arguments& arguments);
Action completion_command(Flags& flags, Arguments& arguments);

struct Command {
  const char* name;
  Action (*declare)(Flags&, Arguments&);
  const char* help;
};

std::span<const Command> commands();

// Fills `arguments` and returns the command that they are for; null if the line asked for help, which was printed.
// Throws a usage error.
Action parse_command_line(int argc, char** argv, Arguments& arguments);

}  // namespace gemlet::cli
