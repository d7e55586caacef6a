#pragma once

#include "backend/backend.h"
#include "backend/kv_layout.h"
#include "checkpoint/config.h"

namespace gemlet {

// What one head of one token takes in a layer's cache. In a block, keys and values are each
// [kv_heads, kKvBlockTokens, so many bytes].
struct HeadBytes {
  int keys = 0;
  int values = 0;  // 0 where the values are joined to the keys.
};

inline bool joins_keys_and_values(const LayerConfig& layer) {
  return layer.values_from_keys && joined_key_values(layer.rotated_pairs) < layer.head_dim;
}

inline HeadBytes kv_head_bytes(const LayerConfig& layer, const BackendTraits& traits) {
  const auto bytes = [&](int count) { return kv_bytes(count, layer.kv_bits, traits.kv_value_bytes); };
  if (joins_keys_and_values(layer)) return {bytes(joined_key_values(layer.rotated_pairs) + layer.head_dim), 0};
  return {bytes(layer.head_dim), bytes(layer.head_dim)};
}

using BlockCounts = std::array<int, 2>;  // By KvKind.

// What the blocks of a model's KV cache hold. Layers that borrow their keys have no part in them.
class KvLayout {
 public:
  struct Layer {
    int window = 0;
    int kv_heads = 0;
    int bits = 16;
    HeadBytes head;
    KvPlace place;
  };

  KvLayout(const Config& config, const BackendTraits& traits);

  std::span<const Layer> layers() const { return layers_; }
  int window() const { return window_; }  // The widest; 0 if no layer slides.
  int value_bytes() const { return value_bytes_; }
  uint64_t block_bytes(KvKind kind) const { return block_bytes_[kind]; }  // 0 if there is no such layer.

  // Beside its window, a sliding layer keeps kMaxDecodeRows more, to step back over the end of a prompt or an answer.
  // This is where the block of the first of them begins.
  int first_kept(int length) const;

  // The most blocks that a sequence has at once on its way to so many tokens.
  BlockCounts most_blocks(int tokens) const;

  // What the keys and values that such a sequence needs take, without rounding up to blocks.
  uint64_t bytes(int tokens) const;

 private:
  std::vector<Layer> layers_;
  int window_ = 0;
  int value_bytes_;
  std::array<uint64_t, 2> block_bytes_{};
};

}  // namespace gemlet
