#include <memory>

#include "cli/model.h"
#include "cli/terminal.h"
#include "hub/demo_model.h"
#include "hub/hub.h"
#include "hub/model_name.h"

namespace gemlet::cli {
namespace {

void print_path(const std::filesystem::path& path) { print(path.string() + "\n"); }

struct PullFlags {
  bool with_assistant = false;
  bool force = false;
};

int download(const std::string& model, const PullFlags& given) {
  if (hub::is_demo(model)) {
    const std::filesystem::path folder = locate_model(model);
    print_path(folder);
    if (given.with_assistant) print_path(folder / "assistant");
    return kSuccess;
  }
  const hub::Settings settings = hub::Settings::from_environment();
  print_path(hub::pull(model, settings, download_observer(), given.force));
  if (given.with_assistant) print_path(hub::pull_assistant(model, settings, download_observer()));
  return kSuccess;
}

}  // namespace

Action pull_command(Flags& flags, Arguments& arguments) {
  flags.text("model,-m,--model", "MODEL", arguments.model,
             fmt::format("owner/repo[:quant], or one of {} (default {})", hub::list_short_names(), arguments.model));
  const auto given = std::make_shared<PullFlags>();
  flags.toggle("--assistant", given->with_assistant, "Also fetch the small model that drafts for it");
  flags.toggle("--force", given->force, "Fetch it even if gemlet cannot run it");
  return [&arguments, given] { return download(arguments.model, *given); };
}

}  // namespace gemlet::cli
