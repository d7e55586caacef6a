// The files that sentence-transformers keeps beside an embedding model.
#pragma once

#include <filesystem>
#include <set>

#include "checkpoint/checkpoint.h"

namespace gemlet {

// Reads the task prompts of the model in a folder. Refuses one that makes its vector in another way than by the mean of
// all its tokens, as a fine-tune may.
void read_sentence_transformers(const std::filesystem::path& folder, Checkpoint& checkpoint);

// The prompts that Google published with EmbeddingGemma 2, for a container that has no place for them.
decltype(Checkpoint::task_prompts) published_task_prompts();

// Where those files are, if they exist, relative to the folder.
std::set<std::filesystem::path> sentence_transformers_files(const std::filesystem::path& folder);

}  // namespace gemlet
