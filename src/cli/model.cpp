#include "cli/model.h"

#include "base/fail.h"
#include "checkpoint/hub/hub.h"
#include "cli/demo_model.h"
#include "cli/progress_bar.h"
#include "cli/signals.h"
#include "cli/terminal.h"

namespace gemlet::cli {
namespace {

std::filesystem::path locate_assistant(const std::string& name) {
  if (is_demo(name)) return locate_demo() / "assistant";
  return hub::locate(name, hub::Settings::from_environment(), download_observer());
}

}  // namespace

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
  if (is_demo(model)) {
    std::filesystem::path folder = locate_demo();
    report("demo is a toy that knows a few tricks, such as \"Repeat: hello\". It is not Gemma 4.");
    return folder;
  }
  try {
    return hub::locate(model, hub::Settings::from_environment(), download_observer());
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
  Options options = arguments.options;
  if (options.draft == "auto") {
    options.assistant = hub::cached_assistant(arguments.model, hub::Settings::from_environment());
  } else if (options.draft != "off" && options.draft != "lookup") {
    options.draft = locate_assistant(options.draft).string();
  }
  watch_model(path);
  Engine engine(path, options);
  for (const std::string& note : engine.notes()) report(note);
  return engine;
}

}  // namespace gemlet::cli
