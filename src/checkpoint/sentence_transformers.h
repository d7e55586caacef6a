// The files that sentence-transformers keeps beside an embedding model.
#pragma once

#include "checkpoint/checkpoint.h"

namespace gemlet {

// Reads the task prompts of the model in a folder. Refuses one that makes its vector in another way than by the mean of
// all its tokens, as a fine-tune may.
void read_sentence_transformers(const std::filesystem::path& folder, Checkpoint& checkpoint);

}  // namespace gemlet
