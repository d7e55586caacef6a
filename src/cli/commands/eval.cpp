#include "cli/command_line.h"

namespace gemlet::cli {

Action eval_command(Flags& /*flags*/, Arguments& /*arguments*/) {
  return []() -> int { fail(ErrorKind::usage, "this build has no `eval` command"); };
}

}  // namespace gemlet::cli
