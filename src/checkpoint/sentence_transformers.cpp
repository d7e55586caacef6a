#include "checkpoint/sentence_transformers.h"

#include "checkpoint/model_file.h"
#include "checkpoint/model_paths.h"
#include "checkpoint/settings.h"

namespace gemlet {
namespace {

// Before its version 6, sentence-transformers wrote a flag for each mode.
void check_pooling(const Settings& pooling) {
  pooling.allow_only("pooling_mode", {R"("mean")", R"(["mean"])"});
  pooling.allow_only("include_prompt", {"true"});
  for (const std::string& key : pooling.keys()) {
    if (key.starts_with("pooling_mode_"))
      pooling.allow_only(key, {key == "pooling_mode_mean_tokens" ? "true" : "false"});
  }
}

void check_modules(const std::filesystem::path& file) {
  const std::string list = read_text_file(file, limits::kJsonBytes);
  for (const Settings& module : Settings::parse(file, R"({"modules": )" + list + "}").sections("modules")) {
    const std::string type = module.text("type");
    if (type.ends_with(".Pooling")) {
      check_pooling(Settings::read(path_beside(module, "path") / "config.json"));
    } else if (!type.ends_with(".Transformer") && !type.ends_with(".Normalize")) {
      refuse(file, "the model has a module {}, which gemlet does not implement; use one that only pools and normalises",
             printable(type));
    }
  }
}

}  // namespace

void read_sentence_transformers(const std::filesystem::path& folder, Checkpoint& checkpoint) {
  if (is_present(folder / "modules.json")) check_modules(folder / "modules.json");
  const std::filesystem::path file = folder / "config_sentence_transformers.json";
  if (!is_present(file)) return;
  const Settings settings = Settings::read(file);
  const Settings prompts = settings.section("prompts");
  for (const std::string& task : prompts.keys()) checkpoint.task_prompts[task] = prompts.text(task, "");
  if (settings.has("default_prompt_name"))
    checkpoint.task_prompts[""] = prompts.text(settings.text("default_prompt_name"));
}

}  // namespace gemlet
