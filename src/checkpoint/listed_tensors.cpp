#include "checkpoint/listed_tensors.h"

#include <algorithm>
#include <set>

#include "checkpoint/gguf/gguf_file.h"
#include "checkpoint/model_file.h"
#include "checkpoint/safetensors/safetensors.h"

namespace gemlet {
namespace {

RawTensors read_own_files(const Checkpoint& checkpoint) {
  if (checkpoint.container == "split directory") return read_safetensors(checkpoint.tensor("norm").data.file->path());
  RawTensors tensors = read_safetensors_folder(checkpoint.path);
  tensors.merge(read_tower_shards(checkpoint.path));
  return tensors;
}

bool draws_on(const File::Source& array, const Extent& listed) {
  if (!array.file->is_computed()) return array.offset == listed.offset && array.file->path() == listed.file->path();
  return std::ranges::any_of(array.file->sources(), [&](const File::Source& part) { return draws_on(part, listed); });
}

}  // namespace

std::string tower_name(std::string name) {
  constexpr std::pair<std::string_view, std::string_view> kStarts[] = {
      {"model.", ""}, {"vision_embedder.", "embed_vision."}, {"embed_vision.multimodal_embedder.", "embed_vision."}};
  for (const auto& [written, ours] : kStarts) {
    if (name.starts_with(written)) name.replace(0, written.size(), ours);
  }
  return is_tower_tensor(name) ? name : "";
}

void add_tower_modules(RawTensors& towers, const RawTensors& more) {
  const auto module_of = [](const std::string& written) {
    const std::string name = tower_name(written);
    return name.substr(0, name.rfind('.'));
  };
  std::set<std::string> known;
  for (const auto& entry : towers) known.insert(module_of(entry.first));
  for (const auto& entry : more) {
    if (is_tower_tensor(entry.first) && !known.contains(module_of(entry.first))) towers.insert(entry);
  }
}

RawTensors read_tower_sidecars(const std::filesystem::path& folder) {
  RawTensors towers;
  for (const char* name : {"optiq_vision.safetensors", "optiq/optiq_vision.safetensors", "vision.safetensors"}) {
    if (is_present(folder / name)) add_tower_modules(towers, read_safetensors(folder / name));
  }
  return towers;
}

RawTensors list_tensors(const Checkpoint& checkpoint) {
  if (checkpoint.container == "GGUF") return read_gguf_tensors(read_first_gguf(checkpoint.path));

  RawTensors tensors = read_own_files(checkpoint);
  RawTensors towers = read_tower_sidecars(checkpoint.path);
  add_tower_modules(towers, tensors);
  std::erase_if(tensors, [](const auto& entry) { return is_tower_tensor(entry.first); });
  tensors.merge(towers);
  return tensors;
}

const decltype(Checkpoint::tensors)::value_type* find_user(const Checkpoint& checkpoint, const RawTensor& listed) {
  for (const auto& entry : checkpoint.tensors) {
    for (const Extent* extent : {&entry.second.data, &entry.second.scales, &entry.second.biases}) {
      if (extent->file && draws_on({extent->file, extent->offset}, listed.extent)) return &entry;
    }
  }
  return nullptr;
}

std::string_view without_model_prefix(std::string_view name) {
  for (const std::string_view prefix : {"model.", "language_model.", "model."}) {
    if (name.starts_with(prefix)) name.remove_prefix(prefix.size());
  }
  return name;
}

}  // namespace gemlet
