#include "checkpoint/listed_tensors.h"

#include "checkpoint/gguf_file.h"
#include "checkpoint/model_file.h"
#include "checkpoint/safetensors.h"

namespace gemlet {

RawTensors list_tensors(const Checkpoint& checkpoint) {
  if (checkpoint.container == "GGUF") return read_gguf_tensors(read_first_gguf(checkpoint.path));
  if (checkpoint.container == "split directory") return read_safetensors(checkpoint.tensor("norm").data.file->path());

  RawTensors tensors = read_safetensors_folder(checkpoint.path);
  tensors.merge(read_tower_shards(checkpoint.path));
  for (const char* name : kTowerSidecars) {
    if (is_present(checkpoint.path / name)) tensors.merge(read_safetensors(checkpoint.path / name));
  }
  return tensors;
}

const decltype(Checkpoint::tensors)::value_type* find_user(const Checkpoint& checkpoint, const RawTensor& listed) {
  for (const auto& entry : checkpoint.tensors) {
    for (const Extent* extent : {&entry.second.data, &entry.second.scales, &entry.second.biases}) {
      if (extent->offset == listed.extent.offset && extent->file &&
          extent->file->path() == listed.extent.file->path()) {
        return &entry;
      }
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
