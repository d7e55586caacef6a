// One very small model, drafted in every container.
#pragma once

#include <string>
#include <vector>

#include "checkpoint/checkpoint.h"
#include "checkpoint/drafts.h"

namespace gemlet {

// The layers are full, sliding and full, the last one borrowing from the first if `borrows`.
struct Sample {
  int hidden = 32;
  int heads = 2;
  int kv_heads = 2;  // Full layers have one if `k_eq_v`.
  int mlp_width = 32;
  int per_layer_width = 32;
  int experts = 2;
  bool k_eq_v = true;
  bool borrows = true;

  Config config() const;  // What a reader should find.
};

FolderDraft draft_safetensors(const Sample& sample = {}, const std::string& prefix = "model.language_model.",
                              const std::string& type = "BF16");
FolderDraft draft_mlx(const Sample& sample = {}, int bits = 4, int group = 32);
FolderDraft draft_compressed();  // The usual sample, with its experts one by one, in several layouts at once.
Arrays draft_peft();             // An adapter for the usual sample, with an untrained factor in a tower.
GgufDraft draft_gguf(const Sample& sample = {}, bool fused = true);
json draft_tokenizer();  // The vocabulary that the GGUF has too.

// The names of the tensors that are missing, surplus, or not those of `sample` in shape and every value.
std::vector<std::string> wrong_tensors(const Checkpoint& checkpoint, const Sample& sample);

}  // namespace gemlet
