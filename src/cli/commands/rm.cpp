#include <fmt/core.h>

#include "base/units.h"
#include "checkpoint/hub/hub.h"
#include "cli/command_line.h"
#include "cli/terminal.h"

namespace gemlet::cli {

int rm_command(const Arguments& arguments) {
  const uint64_t freed = hub::remove(arguments.model, hub::Settings::from_environment());
  report(fmt::format("Removed {}, which freed {}", arguments.model, format_bytes(freed)));
  return kSuccess;
}

}  // namespace gemlet::cli
