#pragma once

#include <filesystem>
#include <map>
#include <string>

#include "checkpoint/adapter.h"
#include "checkpoint/chat_template.h"
#include "checkpoint/config.h"
#include "os/stored_tensor.h"

namespace gemlet {

// A model on disk: one config and one table of tensors, whichever container they came from.
//
// Tensors go by their Hugging Face names less the prefix and less ".weight": "embed_tokens", "norm",
// "layers.3.self_attn.q_proj", "layers.3.layer_scalar", "layers.3.router.scale". Experts are always three stacks,
// "layers.3.experts.gate_proj", "up_proj" and "down_proj", even where the file fuses the first two. There is
// an "lm_head" only if the files have one; otherwise the embeddings serve as the head.
struct Checkpoint {
  std::filesystem::path path;  // The folder, or the first GGUF file.
  std::string container;       // "safetensors", "MLX", "compressed-tensors", "ModelOpt", "GGUF" or "split directory".
  Config config;
  GenerationDefaults generation;

  // An embedding model's texts to put before an input, by the name of their task. That of "" is for when none is named.
  std::map<std::string, std::string, std::less<>> task_prompts;

  bool holds_towers = false;  // Set for a GGUF file that does, as Ollama's do.

  // Exactly the tensors that `config` calls for, each of the right shape and wholly inside its file.
  std::map<std::string, StoredTensor, std::less<>> tensors;

  ChatTemplate chat_template = ChatTemplate::googles;

  std::vector<Adapter> adapters;  // Those that the user has added.

  bool has_own_head() const { return tensors.contains("lm_head"); }

  // Embeddings that are not the head are only ever looked up, so they can stay on disk.
  bool embeddings_are_head() const { return !config.embeds() && !has_own_head(); }

  const StoredTensor& tensor(const std::string& name) const { return tensors.at(name); }
};

// Reads and checks the headers of a model folder or a GGUF file. It reads no matrices.
Checkpoint open_checkpoint(const std::filesystem::path& path);

}  // namespace gemlet
