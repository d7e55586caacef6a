#include <memory>

#include "cli/model.h"
#include "cli/terminal.h"
#include "gemlet/model_store.h"

namespace gemlet::cli {
namespace {

void print_path(const std::filesystem::path& path) { print(path.string() + "\n"); }

struct PullFlags {
  bool with_assistant = false;
  bool force = false;
};

int download(const std::string& model, const PullFlags& given) {
  print_path(pull_model(model, download_observer(), given.force));
  if (given.with_assistant) print_path(pull_assistant(model, download_observer()));
  return kSuccess;
}

}  // namespace

Action pull_command(Flags& flags, Arguments& arguments) {
  flags.text("model,-m,--model", "MODEL", arguments.model,
             fmt::format("owner/repo[:quant], or one of {} (default {})", list_short_names(), arguments.model));
  const auto given = std::make_shared<PullFlags>();
  flags.toggle("--assistant", given->with_assistant, "Also fetch the small model that drafts for it");
  flags.toggle("--force", given->force, "Fetch it even if gemlet cannot run it");
  return [&arguments, given] { return download(arguments.model, *given); };
}

}  // namespace gemlet::cli
