#include <fmt/core.h>

#include "base/fail.h"
#include "base/units.h"
#include "checkpoint/hub/demo_model.h"
#include "checkpoint/hub/hub.h"
#include "cli/command_line.h"
#include "cli/terminal.h"

namespace gemlet::cli {
namespace {

int remove_model(const Arguments& arguments) {
  if (hub::is_demo(arguments.model)) {
    fail(ErrorKind::usage,
         "demo is a toy that comes with gemlet, not a download; `gemlet list` shows what can be removed");
  }
  const uint64_t freed = hub::remove(arguments.model, hub::Settings::from_environment());
  report(fmt::format("Removed {}, which freed {}", arguments.model, format_bytes(freed)));
  return kSuccess;
}

}  // namespace

Action rm_command(Flags& flags, Arguments& arguments) {
  flags.text("model,-m,--model", "MODEL", arguments.model,
             "A short name, owner/repo, or owner/repo:quant for one quant");
  flags.require_once("--model");
  return [&arguments] { return remove_model(arguments); };
}

}  // namespace gemlet::cli
