#pragma once

#include "backend/backend.h"
#include "backend/kv_layout.h"
#include "checkpoint/config.h"

namespace gemlet {

// What one head of one token takes in a layer's cache. Keys and values are each [kv_heads, capacity, so many bytes].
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

}  // namespace gemlet
