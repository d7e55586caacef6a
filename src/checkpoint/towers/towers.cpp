// Where towers are looked for.
#include "checkpoint/towers/towers.h"

#include <algorithm>

#include "checkpoint/gguf/gguf_file.h"
#include "checkpoint/gguf/ollama.h"
#include "checkpoint/listed_tensors.h"
#include "checkpoint/model_file.h"
#include "checkpoint/model_paths.h"
#include "checkpoint/safetensors/safetensors.h"
#include "checkpoint/towers/tower_tensors.h"

namespace gemlet {
namespace {

namespace fs = std::filesystem;

bool is_folder(const fs::path& path) {
  std::error_code ignored;
  return fs::is_directory(path, ignored);
}

fs::path folder_of(const fs::path& path) {
  return is_folder(path) ? path : path.has_parent_path() ? path.parent_path() : ".";
}

Metadata read_if_present(const fs::path& file) {
  return is_present(file) ? Metadata::read(file) : Metadata::parse(file, "{}");
}

// Empty unless it is a Gemma 4's: a lone file may lie in any folder.
Metadata read_config_in(const fs::path& folder) {
  Metadata config = read_if_present(folder / "config.json");
  const std::string type = config.text("model_type", "");
  return type.starts_with("gemma4") || type == "embedding_gemma2" ? config : Metadata::parse(config.file(), "{}");
}

Towers collect(const TowerListing& listing, const Config& model) {
  return {collect_vision_tower(listing, model), collect_audio_tower(listing, model)};
}

bool has_any(const Towers& towers) { return towers.vision || towers.audio; }

Towers collect_safetensors(const fs::path& origin, const RawTensors& tensors, const Config& model) {
  TowerListing listing{origin, false, {}, read_config_in(folder_of(origin))};
  for (const auto& [written, tensor] : tensors) listing.tensors[tower_name(written)] = tensor;
  return collect(listing, model);
}

RawTensors read_folder_tensors(const fs::path& folder) {
  const Metadata config = read_config_in(folder);
  if (config.has("streaming")) return read_safetensors(path_beside(config.section("streaming"), "pinned_file"));
  return read_tower_shards(folder);
}

Towers open_safetensors_folder(const fs::path& folder, const Config& model) {
  RawTensors tensors = read_tower_sidecars(folder);
  add_tower_modules(tensors, read_folder_tensors(folder));
  return collect_safetensors(folder, tensors, model);
}

Towers open_safetensors_file(const fs::path& file, const Checkpoint& model) {
  RawTensors tensors;
  add_tower_modules(tensors, read_safetensors(file));
  // The projection may have stayed with the text model.
  if (!tensors.empty() && is_folder(model.path)) {
    RawTensors projections = read_folder_tensors(model.path);
    std::erase_if(projections,
                  [](const auto& entry) { return entry.first.find("embedding_projection") == std::string::npos; });
    add_tower_modules(tensors, projections);
  }
  return collect_safetensors(file, tensors, model.config);
}

Towers open_mmproj(const fs::path& file, const Config& model) {
  const GgufFile gguf = read_first_gguf(file);
  if (gguf.metadata.text("general.architecture", "") == "gemma4") {  // Ollama keeps the towers in the model's file.
    return collect({file, true, towers_from_ollama(read_gguf_tensors(gguf)), gguf.metadata}, model);
  }
  bool is_gemma4 = false;
  for (const char* key : {"clip.projector_type", "clip.vision.projector_type", "clip.audio.projector_type"}) {
    const std::string type = gguf.metadata.text(key, "");
    is_gemma4 |= type == "gemma4v" || type == "gemma4a" || type == "gemma4uv" || type == "gemma4ua";
  }
  if (!is_gemma4) refuse(file, "this is not the mmproj of a Gemma 4; give --media the one that came with the model");
  return collect({file, true, read_gguf_tensors(gguf), gguf.metadata}, model);
}

// Best first: those named most like the model, and among them the largest, which is the least quantised.
std::vector<fs::path> mmprojs_in(const fs::path& folder, const fs::path& model) {
  constexpr std::string_view kMark = "mmproj";
  const std::string wanted = lower_case_name(model);
  std::multimap<std::pair<ptrdiff_t, uintmax_t>, fs::path, std::greater<>> ranked;
  for (const fs::path& file : files_in(folder, ".gguf")) {
    std::string name = lower_case_name(file);
    const size_t mark = name.find(kMark);
    if (mark == std::string::npos) continue;
    name.erase(mark, kMark.size() + 1);
    std::error_code ignored;
    const ptrdiff_t shared = std::mismatch(name.begin(), name.end(), wanted.begin(), wanted.end()).first - name.begin();
    ranked.emplace(std::pair(shared, fs::file_size(file, ignored)), file);
  }
  std::vector<fs::path> files;
  for (const auto& entry : ranked) files.push_back(entry.second);
  return files;
}

// A folder may hold those of several models. If none fits, the best one's refusal stands.
Towers open_best_mmproj(const fs::path& folder, const Checkpoint& model) {
  std::exception_ptr refusal;
  for (const fs::path& file : mmprojs_in(folder, model.path)) {
    try {
      return open_mmproj(file, model.config);
    } catch (const Error&) {
      if (!refusal) refusal = std::current_exception();
    }
  }
  if (refusal) std::rethrow_exception(refusal);
  return {};
}

Towers open_folder(const fs::path& folder, const Checkpoint& model) {
  Towers towers = open_safetensors_folder(folder, model.config);
  return has_any(towers) ? towers : open_best_mmproj(folder, model);
}

Towers open_beside(const Checkpoint& model) {
  if (is_folder(model.path)) return open_folder(model.path, model);
  const fs::path own = model.holds_towers ? model.path : ollama_projector_of(model.path);
  if (!own.empty()) return open_mmproj(own, model.config);
  const fs::path folder = folder_of(model.path);
  Towers towers = open_best_mmproj(folder, model);
  if (has_any(towers) || parts_of(model.path).size() == 1) return towers;
  return open_best_mmproj(folder / "..", model);  // Repositories give a GGUF of several parts a folder of its own.
}

Towers open_named(const fs::path& media, const Checkpoint& model) {
  if (!is_present(media)) refuse(media, "there is no such file or folder; give --media a model's folder or an mmproj");
  const ModelLocation place = is_folder(media) ? ModelLocation{media} : locate_model(media);
  Towers towers = !place.is_gguf                        ? open_folder(place.path, model)
                  : media.extension() == ".safetensors" ? open_safetensors_file(media, model)
                                                        : open_mmproj(media, model.config);
  if (!has_any(towers)) {
    refuse(media, "it holds no image or audio weights; give --media the folder of the original model, or its mmproj");
  }
  return towers;
}

// Overwrites what the folder's files state.
void read_processor(const fs::path& folder, ProcessorSettings& settings) {
  const Metadata processor = read_if_present(folder / "processor_config.json");
  const auto part = [&](std::string_view key, const char* older_file) {
    return processor.has(key) ? processor.section(key) : read_if_present(folder / older_file);
  };
  const Metadata image = part("image_processor", "preprocessor_config.json");
  const Metadata video = part("video_processor", "video_preprocessor_config.json");
  settings.image_tokens = image.integer("max_soft_tokens", limits::kSoftTokens, settings.image_tokens);
  settings.video_tokens = video.integer("max_soft_tokens", limits::kSoftTokens, settings.video_tokens);
  if (settings.frames_per_second == 0) {
    settings.video_frames = video.integer("num_frames", limits::kVideoFrames, settings.video_frames);
    return;
  }
  video.allow_only("overflow_strategy", {R"("uniform")"});
  settings.video_frames = video.integer("max_frames", limits::kVideoFrames, settings.video_frames);
  settings.frames_per_second = video.number("fps", 1e-3, 1e3, settings.frames_per_second);
  settings.timestamps = video.flag("add_timestamps", settings.timestamps);
}

}  // namespace

Towers open_towers(const Checkpoint& model, const fs::path& media) {
  Towers towers = media.empty() ? open_beside(model) : open_named(media, model);
  if (model.config.embeds()) towers.processor = {.video_tokens = 140, .frames_per_second = 1, .timestamps = false};
  for (const fs::path& path : {media, model.path}) {  // The model's own word is the last.
    if (is_folder(path)) read_processor(path, towers.processor);
  }
  return towers;
}

}  // namespace gemlet
