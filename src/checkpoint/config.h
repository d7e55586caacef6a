// What a checkpoint says about its model, in the same terms for every container.
#pragma once

#include <algorithm>
#include <cstdint>
#include <string>
#include <vector>

namespace gemlet {

struct LayerConfig {
  // A query sees this many keys up to its own, and in a two-way model as many from its own on; 0 in a full-attention
  // layer, which sees all.
  int window = 0;
  int head_dim = 0;
  int kv_heads = 0;
  float rope_base = 0;
  int rotated_pairs = 0;          // Of a head's head_dim / 2 pairs, the first so many turn with the position.
  bool values_from_keys = false;  // There is no v_proj: the result of k_proj serves for both.
  int kv_donor = 0;  // The layer whose keys and values this one reads: itself, unless it comes after the last owner.
  int mlp_width = 0;
  int kv_bits = 16;  // In the cache: 16, 8 or 4. The user chooses this, not the checkpoint.

  bool operator==(const LayerConfig&) const = default;
};

struct Config {
  int vocabulary_size = 0;
  int hidden_size = 0;
  int heads = 0;
  int max_context = 0;
  float rms_epsilon = 1e-6F;
  float logit_cap = 0;      // 0 for none.
  bool value_norm = true;   // Off only in a Gemma 3 model that was rewritten in this layout.
  int per_layer_width = 0;  // Of the per-layer inputs of E2B and E4B; otherwise 0.
  int experts = 0;          // Per layer; 0 in a dense model.
  int experts_per_token = 0;
  int expert_width = 0;
  bool two_way_images = false;  // In sliding layers, a picture's tokens see all of that picture.
  bool two_way = false;         // In every layer, tokens see later ones too. Nothing can then be cached.
  bool per_layer_table = true;  // Without one, a per-layer input is a projection of the token's embedding alone.
  int embedding_size = 0;       // If set, the result is not logits but the tokens' mean, projected to so many values.
  std::vector<LayerConfig> layers;
  int adapter_rank = 0;  // The highest in the adapters that the user has added; 0 for none.

  bool operator==(const Config&) const = default;

  bool embeds() const { return embedding_size > 0; }
  int layer_count() const { return static_cast<int>(layers.size()); }

  // What the names of the per-layer inputs' tensors start with: those of the model, and those within a layer.
  std::string per_layer_module() const { return embeds() ? "ple." : ""; }
  std::string per_layer_block_module() const { return embeds() ? "ple_block." : ""; }

  // The layers that compute keys and values come first; the rest borrow theirs.
  int kv_owner_count() const { return std::ranges::max(layers, {}, &LayerConfig::kv_donor).kv_donor + 1; }
};

// How the model's authors suggest sampling from it. The initial values are Gemma 4's, for files that do not say.
struct GenerationDefaults {
  float temperature = 1.0F;
  int top_k = 64;
  float top_p = 0.95F;
  float min_p = 0;
  float repeat_penalty = 1.0F;
  std::vector<int32_t> stop_ids;        // As listed. Files often omit some; the engine adds those that end a turn.
  std::vector<int32_t> suppressed_ids;  // Never to be sampled.
};

}  // namespace gemlet
