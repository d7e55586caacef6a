#include "gemlet/locate.h"

#include "checkpoint/adapter.h"
#include "checkpoint/model_file.h"
#include "gemlet/model_store.h"
#include "hub/demo_model.h"
#include "hub/hub.h"

namespace gemlet {
namespace {

std::filesystem::path find_base(const std::filesystem::path& adapter, bool may_download, const Download& download) {
  const std::string base = read_base_name(adapter);
  hub::HubSettings settings = hub::HubSettings::from_environment();
  settings.offline |= !may_download;
  try {
    return is_demo(base) ? hub::locate_demo() : hub::locate(base, settings, {download});
  } catch (const Error& error) {
    if (error.kind() == ErrorKind::cancelled) throw;
    refuse(adapter, "this is an adapter for {}; give -m any checkpoint of that model, and --lora this folder. {}",
           printable(base), may_download ? error.what() : "That one is not on this machine");
  }
}

}  // namespace

std::filesystem::path locate(const std::string& model, const Download& download) {
  const hub::Observer observer{download};
  if (is_demo(model)) {
    std::filesystem::path folder = hub::locate_demo();
    observer.note("demo is a toy that knows a few tricks, such as \"Repeat: hello\". It is not Gemma 4.");
    return folder;
  }
  std::filesystem::path path = hub::locate(model, hub::HubSettings::from_environment(), observer);
  if (is_adapter_folder(path)) find_base(path, /*may_download=*/true, download);
  return path;
}

std::filesystem::path locate_base(const std::filesystem::path& model) {
  return is_adapter_folder(model) ? find_base(model, /*may_download=*/false, {}) : model;
}

Options with_assistant(const std::string& model, Options options, const Download& download) {
  if (options.draft == "auto") {
    if (options.assistant.empty())
      options.assistant = hub::cached_assistant(model, hub::HubSettings::from_environment());
  } else if (is_demo(options.draft)) {
    options.draft = hub::locate_demo() / "assistant";
  } else if (options.draft != "off" && options.draft != "lookup") {
    options.draft = hub::locate_drafter(options.draft, hub::HubSettings::from_environment(), {download});
  }
  return options;
}

}  // namespace gemlet
