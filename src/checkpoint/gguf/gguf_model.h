// Gemma 4 and EmbeddingGemma 2 as llama.cpp's converter lays them out in a GGUF.
#pragma once

#include "checkpoint/checkpoint.h"
#include "checkpoint/metadata.h"
#include "checkpoint/vocabulary.h"

namespace gemlet {

// Refuses another architecture, and settings that gemlet does not implement.
void check_gguf_keys(const Metadata& keys);

// Both take any part of a split file.
Checkpoint open_gguf_model(const std::filesystem::path& path);
Vocabulary read_gguf_vocabulary(const std::filesystem::path& path);

}  // namespace gemlet
