#pragma once

#include "checkpoint/checkpoint.h"

namespace gemlet {

// Opens a folder with a config.json: Hugging Face safetensors, MLX, or a split directory.
Checkpoint open_folder_model(const std::filesystem::path& folder);

}  // namespace gemlet
