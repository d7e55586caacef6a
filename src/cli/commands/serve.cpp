#include "cli/command_line.h"

namespace gemlet::cli {

Action serve_command(Flags& /*flags*/, Arguments& /*arguments*/) {
  return []() -> int { fail(ErrorKind::usage, "this build has no `serve` command"); };
}

}  // namespace gemlet::cli
