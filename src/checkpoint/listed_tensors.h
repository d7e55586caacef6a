#pragma once

#include "checkpoint/checkpoint.h"
#include "checkpoint/raw_tensor.h"

namespace gemlet {

// A safetensors name as TowerListing has it, or nothing for a tensor of the text model.
std::string tower_name(std::string name);

// Adds the towers' tensors among `more`. A module that two files have comes wholly from the earlier, as it may be
// quantised in one alone.
void add_tower_modules(RawTensors& towers, const RawTensors& more);

// The towers' tensors in the files beside a model that no index need list. They outrank those of the model's own files.
RawTensors read_tower_sidecars(const std::filesystem::path& folder);

// What a model's files list, under the names they use, whether the text model needs it or not. The experts of a split
// directory are left out, and so is a tower's module that another file outranks.
RawTensors list_tensors(const Checkpoint& checkpoint);

// The entry of `checkpoint.tensors` that has one of its arrays where `listed` is; null if there is none.
const decltype(Checkpoint::tensors)::value_type* find_user(const Checkpoint& checkpoint, const RawTensor& listed);

// A name less whatever comes before "embed_tokens", "layers" or "vision_tower" in Hugging Face's or MLX's files.
std::string_view without_model_prefix(std::string_view name);

}  // namespace gemlet
