#include <fmt/format.h>

#include <memory>

#include "base/fail.h"
#include "base/units.h"
#include "cli/command_line.h"
#include "cli/terminal.h"
#include "hub/demo_model.h"
#include "hub/hub.h"

namespace gemlet::cli {
namespace {

int remove_model(const Arguments& arguments, bool everything) {
  if (hub::is_demo(arguments.model)) {
    fail(ErrorKind::usage,
         "demo is a toy that comes with gemlet, not a download; `gemlet list` shows what can be removed");
  }
  const hub::Removal removal = hub::remove(arguments.model, hub::Settings::from_environment(), everything);
  report(fmt::format("Removed {}, which freed {}", arguments.model, format_bytes(removal.freed_bytes)));
  if (removal.kept_files > 0) {
    report(
        fmt::format("Kept {} of its files, which other programs fetched; --all removes those too", removal.kept_files));
  }
  return kSuccess;
}

}  // namespace

Action rm_command(Flags& flags, Arguments& arguments) {
  flags.text("model,-m,--model", "MODEL", arguments.model,
             "A short name, owner/repo, or owner/repo:quant for one quant");
  flags.require_once("--model");
  const auto everything = std::make_shared<bool>(false);
  flags.toggle("--all", *everything, "Also remove the repository's files that only other programs use");
  return [&arguments, everything] { return remove_model(arguments, *everything); };
}

}  // namespace gemlet::cli
