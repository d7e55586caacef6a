#include "model/kv_cache.h"

#include <algorithm>
#include <random>

#include "base/numbers.h"

namespace gemlet {
namespace {

// The spare rows of a ring let the cache step back over a few tokens, such as rejected drafts.
int rows_held(const LayerConfig& layer, int tokens) {
  return layer.window > 0 ? std::min(tokens, layer.window + kMaxDecodeRows) : tokens;
}

}  // namespace

KvCache::KvCache(Backend& backend, const Config& config, int context)
    : config_(config), buffer_(backend.allocate(bytes(config, backend.traits(), context))) {
  uint8_t* next = buffer_->data();
  for (int i = 0; i < config.kv_owner_count(); ++i) {
    const int capacity = rows_held(config.layers[i], context);
    const HeadBytes head = kv_head_bytes(config.layers[i], backend.traits());
    const uint64_t heads = static_cast<uint64_t>(config.layers[i].kv_heads) * capacity;
    layers_.push_back({next, next + heads * head.keys, capacity});
    next += heads * (head.keys + head.values);
  }
}

uint64_t KvCache::bytes(const Config& config, const BackendTraits& traits, int tokens) {
  uint64_t total = 0;
  for (const LayerConfig& layer : std::span(config.layers).first(config.kv_owner_count())) {
    const HeadBytes head = kv_head_bytes(layer, traits);
    total += static_cast<uint64_t>(head.keys + head.values) * layer.kv_heads * rows_held(layer, tokens);
  }
  return total;
}

void KvCache::advance(int tokens) {
  length_ += tokens;
  high_water_ = std::max(high_water_, length_);
}

void KvCache::rewind(int length) {
  const bool window_is_held = std::ranges::all_of(config_.layers, [&](const LayerConfig& layer) {
    const int oldest_held = high_water_ - rows_held(layer, high_water_);
    return oldest_held <= std::max(0, length - layer.window + 1);
  });
  length_ = window_is_held ? length : 0;
  if (length_ == 0) {
    high_water_ = 0;
    buffer_->discard();
  }
}

void KvCache::fill_with_noise(Backend& backend, int length) {
  rewind(0);
  // Read as 16-bit floats these lie between 1/16 and 1/8; two of them also make a small 32-bit one.
  std::vector<uint16_t> noise(kMiB / 2);
  std::ranges::generate(noise, [random = std::minstd_rand()]() mutable { return (random() & 0x83ff) | 0x2c00; });

  for (size_t i = 0; i < layers_.size(); ++i) {
    const LayerConfig& layer = config_.layers[i];
    const HeadBytes sizes = kv_head_bytes(layer, backend.traits());
    for (const auto& [start, size] : {std::pair(layers_[i].keys, sizes.keys), {layers_[i].values, sizes.values}}) {
      const uint64_t filled = static_cast<uint64_t>(size) * rows_held(layer, length);
      for (uint64_t head = 0; head < static_cast<uint64_t>(layer.kv_heads); ++head) {
        uint8_t* rows = start + head * size * layers_[i].capacity;
        for (uint64_t at = 0; at < filled; at += kMiB)
          backend.write(rows + at, noise.data(), std::min(kMiB, filled - at));
      }
    }
  }
  advance(length);
}

}  // namespace gemlet
