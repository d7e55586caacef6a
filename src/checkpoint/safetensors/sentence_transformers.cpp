#include "checkpoint/safetensors/sentence_transformers.h"

#include "checkpoint/metadata.h"
#include "checkpoint/model_file.h"
#include "checkpoint/model_paths.h"

namespace gemlet {
namespace {

// Before its version 6, sentence-transformers wrote a flag for each mode.
void check_pooling(const Metadata& pooling) {
  pooling.allow_only("pooling_mode", {R"("mean")", R"(["mean"])"});
  pooling.allow_only("include_prompt", {"true"});
  for (const std::string& key : pooling.keys()) {
    if (key.starts_with("pooling_mode_"))
      pooling.allow_only(key, {key == "pooling_mode_mean_tokens" ? "true" : "false"});
  }
}

std::vector<Metadata> read_modules(const std::filesystem::path& file) {
  if (!is_present(file)) return {};
  return Metadata::parse(file, R"({"modules": )" + read_model_text(file, limits::kJsonBytes) + "}").sections("modules");
}

void check_modules(const std::filesystem::path& file) {
  for (const Metadata& module : read_modules(file)) {
    const std::string type = module.text("type");
    if (type.ends_with(".Pooling")) {
      check_pooling(Metadata::read(path_beside(module, "path") / "config.json"));
    } else if (!type.ends_with(".Transformer") && !type.ends_with(".Normalize")) {
      refuse(file, "the model has a module {}, which gemlet does not implement; use one that only pools and normalises",
             printable(type));
    }
  }
}

}  // namespace

void read_sentence_transformers(const std::filesystem::path& folder, Checkpoint& checkpoint) {
  check_modules(folder / "modules.json");
  const std::filesystem::path file = folder / "config_sentence_transformers.json";
  if (!is_present(file)) {  // As when transformers downloaded or saved the model.
    checkpoint.task_prompts = published_task_prompts();
    return;
  }
  const Metadata settings = Metadata::read(file);
  const Metadata prompts = settings.section("prompts");
  for (const std::string& task : prompts.keys()) checkpoint.task_prompts[task] = prompts.text(task, "");
  if (settings.has("default_prompt_name"))
    checkpoint.task_prompts[""] = prompts.text(settings.text("default_prompt_name"));
}

decltype(Checkpoint::task_prompts) published_task_prompts() {
  decltype(Checkpoint::task_prompts) prompts;
  const auto add = [&](const std::string& prompt, std::initializer_list<const char*> tasks) {
    for (const char* task : tasks) prompts[task] = prompt;
  };
  add("title: none | text: ", {"document", "Document", "Retrieval-document"});
  add("task: search result | query: ",
      {"query", "BitextMining", "Reranking", "Retrieval", "Retrieval-query", "SearchQuery"});
  add("task: classification | query: ", {"Classification", "MultilabelClassification"});
  add("task: clustering | query: ", {"Clustering"});
  add("task: code retrieval | query: ", {"CodeRetrieval", "InstructionRetrieval"});
  add("task: fact checking | query: ", {"FactChecking"});
  add("task: question answering | query: ", {"QuestionAnswering"});
  add("task: sentence similarity | query: ", {"PairClassification", "STS", "SentenceSimilarity", "Summarization"});
  return prompts;
}

std::set<std::filesystem::path> sentence_transformers_files(const std::filesystem::path& folder) {
  std::set<std::filesystem::path> files{"modules.json", "config_sentence_transformers.json",
                                        "sentence_bert_config.json"};
  for (const Metadata& module : read_modules(folder / "modules.json")) {
    if (module.text("path", "").empty()) continue;  // The model itself.
    const auto file = (path_beside(module, "path") / "config.json").lexically_relative(folder).lexically_normal();
    if (file.has_parent_path()) files.insert(file);
  }
  return files;
}

}  // namespace gemlet
