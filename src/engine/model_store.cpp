#include "gemlet/model_store.h"

#include "base/ascii.h"
#include "base/fail.h"
#include "hub/demo_model.h"
#include "hub/hub.h"

namespace gemlet {

bool is_demo(std::string_view model) { return upper_case(model) == "DEMO"; }

std::filesystem::path model_cache_folder() { return hub::HubSettings::from_environment().cache; }

std::vector<StoredModel> list_models() { return hub::list(hub::HubSettings::from_environment()); }

std::filesystem::path locate_offline(const std::string& model) {
  if (is_demo(model)) return hub::locate_demo();
  hub::HubSettings settings = hub::HubSettings::from_environment();
  settings.offline = true;
  return hub::locate(model, settings);
}

std::filesystem::path pull_model(const std::string& model, const Download& download, bool force) {
  if (is_demo(model)) return locate(model, download);
  return hub::pull(model, hub::HubSettings::from_environment(), {download}, force);
}

std::filesystem::path pull_assistant(const std::string& model, const Download& download) {
  if (is_demo(model)) return hub::locate_demo() / "assistant";
  return hub::pull_assistant(model, hub::HubSettings::from_environment(), {download});
}

Removal remove_model(const std::string& model, bool everything) {
  if (is_demo(model)) {
    fail(ErrorKind::usage,
         "demo is a toy that comes with gemlet, not a download; `gemlet list` shows what can be removed");
  }
  return hub::remove(model, hub::HubSettings::from_environment(), everything);
}

}  // namespace gemlet
