#include "cli/command_line.h"

namespace gemlet::cli {

Action convert_command(Flags& /*flags*/, Arguments& /*arguments*/) {
  return []() -> int { fail(ErrorKind::usage, "this build has no `convert` command"); };
}

}  // namespace gemlet::cli
