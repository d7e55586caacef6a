// Google's drafter for a Gemma 4 model: a few narrow layers that read their target's keys and values.
#pragma once

#include <filesystem>
#include <string_view>
#include <vector>

#include "checkpoint/checkpoint.h"

namespace gemlet {

struct AssistantCheckpoint {
  // Its layers have the heads, windows and rotation of their donors, and no keys. Beside a decoder's tensors there are
  // "pre_projection", "post_projection" and perhaps "centroids"; "embed_tokens" serves only as the head.
  Checkpoint model;
  std::vector<int> donors;  // For each layer, one of the target's.

  // With centroids, only the tokens of the best so many are scored. Otherwise 0.
  int chosen_centroids = 0;
  std::vector<int32_t> token_ordering;  // [centroids, vocabulary / centroids]
};

// Reads the headers of a safetensors or MLX folder, or of a GGUF, and checks that they suit `target`.
AssistantCheckpoint open_assistant(const std::filesystem::path& path, const Checkpoint& target);

// For a config's model_type or a GGUF's architecture.
bool is_assistant_architecture(std::string_view name);

// What lies beside a model and is named like an assistant, the likeliest first.
std::vector<std::filesystem::path> assistants_beside(const Checkpoint& target);

}  // namespace gemlet
