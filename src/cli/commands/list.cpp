#include <fmt/core.h>

#include "base/units.h"
#include "checkpoint/hub/hub.h"
#include "cli/command_line.h"
#include "cli/json.h"
#include "cli/terminal.h"

namespace gemlet::cli {
namespace {

int show_models(const Arguments& arguments) {
  const hub::Settings settings = hub::Settings::from_environment();
  const std::vector<hub::CachedModel> models = hub::list(settings);
  if (arguments.json) {
    print_json(models);
    return kSuccess;
  }
  if (models.empty()) report(fmt::format("No models in {}; `gemlet pull` fetches one.", settings.cache.string()));
  for (const hub::CachedModel& model : models) {
    print(fmt::format("{:<4}{:>10}  {}{}\n", model.short_name, format_bytes(model.bytes), model.name,
                      model.path.empty() ? " (unfinished download)" : ""));
  }
  report("The toy model comes with gemlet: -m demo");
  return kSuccess;
}

}  // namespace

Action list_command(Flags& flags, Arguments& arguments) {
  add_json(flags, arguments);
  return [&arguments] { return show_models(arguments); };
}

}  // namespace gemlet::cli
