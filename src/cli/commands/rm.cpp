#include <fmt/format.h>

#include <memory>

#include "base/units.h"
#include "cli/command_line.h"
#include "cli/terminal.h"
#include "gemlet/model_store.h"

namespace gemlet::cli {
namespace {

int remove_and_report(const Arguments& arguments, bool everything) {
  const Removal removal = remove_model(arguments.model, everything);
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
  return [&arguments, everything] { return remove_and_report(arguments, *everything); };
}

}  // namespace gemlet::cli
