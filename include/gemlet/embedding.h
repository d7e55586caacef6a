// Texts, pictures, sounds and films as vectors, which lie close together where the meanings do.
#pragma once

#include <string>
#include <vector>

#include "gemlet/chat.h"
#include "gemlet/memory.h"
#include "gemlet/options.h"

namespace gemlet {

// What becomes one vector: a text, media, or a mixture. A marker that the text spells out, such as "<|image|>", stays
// text.
struct EmbeddingInput {
  std::string text;
  std::vector<Media> media;  // In the order of their positions in `text`.
};

struct EmbeddingRequest {
  std::vector<EmbeddingInput> inputs;
  std::string task;    // One of the checkpoint's prompts, such as "query" or "document", to go in front; or none.
  int dimensions = 0;  // Keep this many leading values, scaled to unit length again; 0 for all.
  StopCheck should_stop;
  MemoryAccount account;  // As in Request.
};

struct Embeddings {
  std::vector<std::vector<float>> vectors;  // One for each input, of unit length: a dot product is the cosine.
  std::vector<int> tokens;                  // What the model read for each, with its prompt, markers and media.
  double seconds = 0;                       // Without loading.
};

}  // namespace gemlet
