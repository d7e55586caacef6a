#include "model/kv_format.h"

#include <algorithm>

namespace gemlet {

KvLayout::KvLayout(const Config& config, const BackendTraits& traits) : value_bytes_(traits.kv_value_bytes) {
  if (config.two_way) return;
  for (const LayerConfig& layer : std::span(config.layers).first(config.kv_owner_count())) {
    const HeadBytes head = kv_head_bytes(layer, traits);
    const uint64_t heads = uint64_t{kKvBlockTokens} * layer.kv_heads;
    uint64_t& used = block_bytes_[kv_kind(layer.window)];
    layers_.push_back({layer.window, layer.kv_heads, layer.kv_bits, head, {used, used + heads * head.keys}});
    used += heads * (head.keys + head.values);
    window_ = std::max(window_, layer.window);
  }
}

int KvLayout::first_kept(int length) const {
  return window_ > 0 ? round_down(std::max(0, length - window_ - kMaxDecodeRows), kKvBlockTokens) : 0;
}

BlockCounts KvLayout::most_blocks(int tokens) const {
  const int all = divide_up(tokens, kKvBlockTokens);
  const int in_window = divide_up(window_ + 2 * kMaxDecodeRows - 1, kKvBlockTokens) + 1;  // During a step of drafts.
  return {block_bytes_[kFullKv] > 0 ? all : 0, window_ > 0 ? std::min(all, in_window) : 0};
}

uint64_t KvLayout::bytes(int tokens) const {
  uint64_t total = 0;
  for (const Layer& layer : layers_) {
    const uint64_t rows = layer.window > 0 ? std::min(tokens, layer.window + kMaxDecodeRows) : tokens;
    total += rows * layer.kv_heads * (layer.head.keys + layer.head.values);
  }
  return total;
}

}  // namespace gemlet
