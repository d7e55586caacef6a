#include "checkpoint/hub/hub.h"
#include "cli/model.h"
#include "cli/terminal.h"

namespace gemlet::cli {

int pull_command(const Arguments& arguments) {
  print(hub::pull(arguments.model, hub::Settings::from_environment(), download_observer()).string() + "\n");
  return kSuccess;
}

}  // namespace gemlet::cli
