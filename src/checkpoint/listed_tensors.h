#pragma once

#include "checkpoint/checkpoint.h"
#include "checkpoint/raw_tensor.h"

namespace gemlet {

// Files beside a model that hold its towers, and that no index need list.
inline constexpr const char* kTowerSidecars[] = {"optiq_vision.safetensors", "optiq/optiq_vision.safetensors",
                                                 "vision.safetensors"};

// What a model's files list, under the names they use, whether the text model needs it or not. The experts of a split
// directory are left out.
RawTensors list_tensors(const Checkpoint& checkpoint);

// The entry of `checkpoint.tensors` that has one of its arrays where `listed` is; null if there is none.
const decltype(Checkpoint::tensors)::value_type* find_user(const Checkpoint& checkpoint, const RawTensor& listed);

// A name less whatever comes before "embed_tokens", "layers" or "vision_tower" in Hugging Face's or MLX's files.
std::string_view without_model_prefix(std::string_view name);

}  // namespace gemlet
