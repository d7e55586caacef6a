#include "cli/signals.h"

#include "base/fail.h"

namespace gemlet::cli {

void check_stop() {
  if (stop_requested()) fail(ErrorKind::cancelled, "interrupted");
}

void carry_on() {
  if (!forget_interrupt()) check_stop();
}

void watch_model(const std::filesystem::path& model) {
  exit_on_bus_error(fmt::format(
      "\ngemlet: cannot read the weights of {}: a file was cut short or changed while in use, or its drive failed; "
      "check it, or download it again\n",
      model.string()));
}

}  // namespace gemlet::cli
