#include "cli/model.h"

#include "base/fail.h"
#include "checkpoint/hub/hub.h"
#include "cli/progress_bar.h"
#include "cli/signals.h"
#include "cli/terminal.h"

namespace gemlet::cli {

hub::Observer download_observer() {
  return {
      .on_note = report,
      .on_progress = [bar = ProgressBar(ProgressBar::Unit::bytes)](
                         const std::string& file, uint64_t done,
                         uint64_t total) mutable { bar.update(file, done, total); },
      .should_stop = stop_requested,
  };
}

std::filesystem::path locate_model(const std::string& model) {
  try {
    return hub::locate(model, hub::Settings::from_environment(), download_observer());
  } catch (const Error& error) {
    if (error.kind() != ErrorKind::network) throw;
    fail(error.kind(), "{}\nIf you have the model on disk, point at its folder or .gguf file: -m /path/to/model",
         error.what());
  }
}

Engine load_model(const Arguments& arguments) {
  const std::filesystem::path path = locate_model(arguments.model);
  watch_model(path);
  Engine engine(path, arguments.options);
  for (const std::string& note : engine.notes()) report(note);
  return engine;
}

}  // namespace gemlet::cli
