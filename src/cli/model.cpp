#include "cli/model.h"

#include "base/fail.h"
#include "cli/progress_bar.h"
#include "cli/signals.h"
#include "cli/terminal.h"

namespace gemlet::cli {

Download download_observer() {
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
    return locate(model, download_observer());
  } catch (const Error& error) {
    if (error.kind() != ErrorKind::network) throw;
    fail(error.kind(),
         "{}\nIf you have the model on disk, point at its folder or .gguf file: -m /path/to/model\n"
         "To try gemlet on a toy model that needs no download: -m demo",
         error.what());
  }
}

Engine load_model(const Arguments& arguments) {
  const std::filesystem::path path = locate_model(arguments.model);
  const Options options = with_assistant(arguments.model, arguments.options, download_observer());
  watch_model(path);
  Engine engine(path, options);
  for (const std::string& note : engine.notes()) report(note);
  return engine;
}

}  // namespace gemlet::cli
