#include <fmt/format.h>

#include <algorithm>

#include "base/units.h"
#include "cli/command_line.h"
#include "cli/json.h"
#include "cli/terminal.h"
#include "gemlet/model_store.h"

namespace gemlet::cli {
namespace {

int show_models(const Arguments& arguments) {
  const std::vector<StoredModel> models = list_models();
  if (arguments.json) {
    print_json(models);
    return kSuccess;
  }
  if (models.empty()) report(fmt::format("No models in {}; `gemlet pull` fetches one.", model_cache_folder().string()));
  size_t width = 0;
  for (const StoredModel& model : models) width = std::max(width, model.short_name.size());
  for (const StoredModel& model : models) {
    const std::string remark = model.path.empty() ? "unfinished download" : model.store;
    print(fmt::format("{:<{}} {:>10}  {}{}\n", model.short_name, width, format_bytes(model.bytes), model.name,
                      remark.empty() ? "" : fmt::format(" ({})", remark)));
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
