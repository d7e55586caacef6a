#include "lab/convert/convert.h"

#include <algorithm>
#include <set>

#include "checkpoint/limits.h"
#include "checkpoint/model_file.h"
#include "checkpoint/safetensors/sentence_transformers.h"
#include "lab/convert/affine.h"
#include "lab/convert/config_file.h"
#include "lab/convert/weight_files.h"
#include "os/output_folder.h"

namespace gemlet {
namespace {

namespace fs = std::filesystem;
using Layout = Conversion::Layout;

constexpr std::array kCopiedFiles{
    "tokenizer.json",    "tokenizer_config.json", "tokenizer.model",          "special_tokens_map.json",
    "added_tokens.json", "chat_template.jinja",   "chat_template.json",       "generation_config.json",
    "kv_config.json",    "processor_config.json", "preprocessor_config.json", "video_preprocessor_config.json"};

void check(const Checkpoint& source, const Conversion& conversion) {
  if (const int bits = conversion.bits.value_or(4); bits < 2 || bits > 8 || bits == 7) {
    fail(ErrorKind::usage, "MLX has codes of 2, 3, 4, 5, 6 or 8 bits, not {}", bits);
  }
  if (const int group = conversion.group.value_or(64); group != 32 && group != 64 && group != 128) {
    fail(ErrorKind::usage, "MLX has groups of 32, 64 or 128 values, not {}", group);
  }
  if (conversion.layout != Layout::none && source.container == "GGUF") {
    refuse(source.path,
           "a GGUF has no config, tokenizer or processor files to copy, and runs as it is; convert the model's "
           "safetensors folder instead, such as {}",
           source.config.embeds() ? "google/embeddinggemma-2" : "google/gemma-4-E2B-it");
  }
  if (conversion.layout == Layout::split && source.config.experts == 0) {
    refuse(source.path, "the model has no experts to split off; leave out --split");
  }
}

// An unquantised split directory has its own conventions: no towers, and no prefix to the names.
bool is_unquantized(const Contents& contents) {
  return std::ranges::all_of(contents.modules, [](const TextModule& module) { return module.format.is_float(); });
}

// Unscaled, and those of the four that the model has.
std::vector<TextModule> plan_tables(const Checkpoint& source) {
  std::vector<TextModule> tables;
  for (const std::string name :
       {"embed_tokens", "embed_tokens_per_layer", "per_layer_model_projection", "per_layer_projection_norm"}) {
    if (source.tensors.contains(name)) tables.push_back({name, source.tensor(name), {Encoding::f32}});
  }
  return tables;
}

void write_split(const fs::path& folder, Contents contents, const Config& config, Transcoder& transcoder) {
  std::error_code reported_by_the_first_file;
  fs::create_directory(folder / kExpertFolder, reported_by_the_first_file);
  for (int layer = 0; layer < config.layer_count(); ++layer) {
    const auto stack = [&](const char* part) {
      return *std::ranges::find(contents.modules, fmt::format("layers.{}.experts.{}", layer, part), &TextModule::name);
    };
    const std::array stacks{stack("down_proj"), stack("gate_proj"), stack("up_proj")};
    write_expert_file(folder / kExpertFolder / fmt::format("layer_{:02}.bin", layer), layer, stacks, transcoder);
  }
  const std::string prefix = is_unquantized(contents) ? "" : contents.text_prefix;
  std::erase_if(contents.modules, [](const TextModule& module) { return module.is_expert_stack(); });
  write_safetensors(folder / kPinnedFile, contents, prefix, transcoder);
}

void write_small_file(const fs::path& path, std::string_view bytes) {
  OutputFile file(path);
  file.append(bytes);
  file.flush();
}

void copy_small_files(const Checkpoint& source, const fs::path& to) {
  std::set<fs::path> names(kCopiedFiles.begin(), kCopiedFiles.end());
  if (source.config.embeds()) names.merge(sentence_transformers_files(source.path));
  for (const fs::path& name : names) {
    if (!is_present(source.path / name)) continue;
    const File file(source.path / name);
    std::error_code reported_by_the_file;
    fs::create_directories((to / name).parent_path(), reported_by_the_file);
    if (file.size() > limits::kTokenizerJsonBytes)
      refuse_damaged(file.path(), "it is too large for a file of its kind");
    write_small_file(to / name, read_string(file, 0, file.size()));
  }
}

std::vector<std::string> notes_on(const Checkpoint& source, const Contents& contents, const Conversion& conversion) {
  std::vector<std::string> notes;
  if (std::ranges::any_of(contents.modules, [](const TextModule& module) {
        return !module.source.format.is_float() && module.format != module.source.format;
      })) {
    notes.emplace_back("The source was quantised already, so the errors add up. A bf16 source gives a better result.");
  }
  if (std::ranges::any_of(contents.modules, [](const TextModule& module) {
        const WeightFormat& format = module.format;
        return !format.is_float() && (format.bits < 4 || format.group != kTrainedGroup) && is_trained_for_grid(module);
      })) {
    notes.emplace_back(
        "The source was trained for 4 bits in groups of 32. --bits 4, without --group, keeps its values.");
  }
  if (conversion.npy_tables && !source.tensors.contains("embed_tokens_per_layer")) {
    notes.emplace_back("Only E2B and E4B have per-layer tables, so the embeddings are this model's only table.");
  }
  return notes;
}

}  // namespace

int default_bits(const fs::path& model) {
  return open_checkpoint(model).config.embeds() ? 8 : 4;  // With 4, a vector's cosine with the original falls to 0.975.
}

ConversionResult convert(const fs::path& model, const fs::path& destination, const Conversion& conversion) {
  const Checkpoint source = open_checkpoint(model);
  check(source, conversion);
  const bool split = conversion.layout == Layout::split;
  Contents contents = conversion.layout == Layout::none ? Contents{} : plan_contents(source, conversion);
  if (split && is_unquantized(contents)) contents.extras.clear();
  const Contents tables{conversion.npy_tables ? plan_tables(source) : std::vector<TextModule>()};
  const uint64_t bytes = contents.bytes() + tables.bytes();

  OutputFolder folder(destination);
  folder.require_room(bytes);
  Transcoder transcoder(conversion, bytes);
  for (const TextModule& table : tables.modules) {
    const char* prefix = table.name == "embed_tokens" ? "model." : "";
    write_npy(folder.path() / (prefix + table.name + ".weight.npy"), table, transcoder);
  }
  if (conversion.layout != Layout::none) {
    copy_small_files(source, folder.path());
    if (split) {
      write_split(folder.path(), contents, source.config, transcoder);
    } else {
      write_safetensors(folder.path() / "model.safetensors", contents, contents.text_prefix, transcoder);
    }
    // Last, so that what a kill leaves under the working name does not load.
    write_small_file(folder.path() / "config.json", converted_config(source, contents, split));
  }
  folder.publish();
  return {bytes, notes_on(source, contents, conversion)};
}

}  // namespace gemlet
