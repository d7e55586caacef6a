#include "gemlet/locate.h"

#include "checkpoint/hub/demo_model.h"
#include "checkpoint/hub/hub.h"

namespace gemlet {

std::filesystem::path locate(const std::string& model, const Download& download) {
  const hub::Observer observer{download};
  if (!hub::is_demo(model)) return hub::locate(model, hub::Settings::from_environment(), observer);
  std::filesystem::path folder = hub::locate_demo();
  observer.note("demo is a toy that knows a few tricks, such as \"Repeat: hello\". It is not Gemma 4.");
  return folder;
}

Options with_assistant(const std::string& model, Options options, const Download& download) {
  if (options.draft == "auto") {
    if (options.assistant.empty()) options.assistant = hub::cached_assistant(model, hub::Settings::from_environment());
  } else if (hub::is_demo(options.draft)) {
    options.draft = hub::locate_demo() / "assistant";
  } else if (options.draft != "off" && options.draft != "lookup") {
    options.draft = hub::locate_drafter(options.draft, hub::Settings::from_environment(), {download});
  }
  return options;
}

}  // namespace gemlet
