// Very small towers for the model of samples.h. Every value in them is zero.
#pragma once

#include "checkpoint/drafts.h"

namespace gemlet {

// Two clipped layers of vision and one of audio, by the names of Hugging Face less "model.".
Arrays draft_towers(int hidden = 32);

// The 12B's embedders, by those names.
Arrays draft_embedders();

// The towers of `draft_towers`.
GgufDraft draft_mmproj(int hidden = 32);

std::string safetensors_file(const Arrays& arrays);

}  // namespace gemlet
