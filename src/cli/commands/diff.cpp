#include "cli/command_line.h"

namespace gemlet::cli {

Action diff_command(Flags& /*flags*/, Arguments& /*arguments*/) {
  return []() -> int { fail(ErrorKind::usage, "this build has no `diff` command"); };
}

}  // namespace gemlet::cli
