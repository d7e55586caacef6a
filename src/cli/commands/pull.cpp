#include "checkpoint/hub/hub.h"
#include "checkpoint/hub/model_name.h"
#include "cli/model.h"
#include "cli/terminal.h"

namespace gemlet::cli {
namespace {

int download(const Arguments& arguments) {
  print(hub::pull(arguments.model, hub::Settings::from_environment(), download_observer()).string() + "\n");
  return kSuccess;
}

}  // namespace

Action pull_command(Flags& flags, Arguments& arguments) {
  flags.text("model,-m,--model", "MODEL", arguments.model,
             fmt::format("owner/repo[:quant], or one of {} (default {})", hub::list_short_names(), arguments.model));
  return [&arguments] { return download(arguments); };
}

}  // namespace gemlet::cli
