#pragma once

#include "backend/backend.h"
#include "checkpoint/config.h"

namespace gemlet {

// What one head of one token takes in a layer's cache. Keys and values are each [kv_heads, capacity, so many bytes].
struct HeadBytes {
  int keys = 0;
  int values = 0;
};

inline HeadBytes kv_head_bytes(const LayerConfig& layer, const BackendTraits& traits) {
  return {layer.head_dim * traits.kv_value_bytes, layer.head_dim * traits.kv_value_bytes};
}

}  // namespace gemlet
