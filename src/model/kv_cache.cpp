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

uint64_t layer_bytes(const LayerConfig& layer, const BackendTraits& traits, int tokens) {
  const HeadBytes head = kv_head_bytes(layer, traits);
  return static_cast<uint64_t>(head.keys + head.values) * layer.kv_heads * rows_held(layer, tokens);
}

}  // namespace

KvCache::KvCache(Backend& backend, const Config& config, int context)
    : config_(config), traits_(backend.traits()), buffer_(backend.allocate(bytes(config, backend.traits(), context))) {
  layers_.resize(config.kv_owner_count());
  uint8_t* next = buffer_->data();
  for (const int bits : {16, 8, 4}) {  // Rows of 16 bits are aligned to 16 bytes, which the others would not keep up.
    for (int i = 0; i < config.kv_owner_count(); ++i) {
      if (config.layers[i].kv_bits != bits) continue;
      const int capacity = rows_held(config.layers[i], context);
      const HeadBytes head = kv_head_bytes(config.layers[i], backend.traits());
      const uint64_t heads = static_cast<uint64_t>(config.layers[i].kv_heads) * capacity;
      layers_[i] = {next, next + heads * head.keys, capacity};
      next += heads * (head.keys + head.values);
    }
  }
}

uint64_t KvCache::bytes(const Config& config, const BackendTraits& traits, int tokens) {
  uint64_t total = 0;
  for (const LayerConfig& layer : std::span(config.layers).first(config.kv_owner_count())) {
    total += layer_bytes(layer, traits, tokens);
  }
  return total;
}

uint64_t KvCache::ring_bytes(const Config& config, const BackendTraits& traits) {
  uint64_t total = 0;
  for (const LayerConfig& layer : std::span(config.layers).first(config.kv_owner_count())) {
    if (layer.window > 0) total += layer_bytes(layer, traits, config.max_context);
  }
  return total;
}

uint64_t KvCache::used_bytes(int length, int ring_end) const {
  uint64_t total = 0;
  for (const LayerConfig& layer : std::span(config_.layers).first(layers_.size())) {
    total += layer_bytes(layer, traits_, layer.window > 0 ? ring_end : length);
  }
  return total;
}

int KvCache::earliest_length(int ring_end) const {
  int earliest = 0;
  for (const LayerConfig& layer : config_.layers) {
    const int oldest_held = ring_end - rows_held(layer, ring_end);
    if (oldest_held > 0) earliest = std::max(earliest, oldest_held + layer.window - 1);
  }
  return earliest;
}

void KvCache::advance(int tokens) {
  spoil(tokens);
  length_ += tokens;
}

void KvCache::spoil(int tokens) { resume(length_, std::max(ring_end_, length_ + tokens)); }

void KvCache::rewind(int length) {
  length_ = length >= earliest_length(ring_end_) ? length : 0;
  if (length_ == 0) {
    ring_end_ = high_water_ = 0;
    buffer_->discard();
  }
}

void KvCache::resume(int length, int ring_end) {
  length_ = length;
  ring_end_ = ring_end;
  high_water_ = std::max(high_water_, ring_end);
}

KvCache::Pieces KvCache::rows_of(bool sliding, int tokens) const {
  Pieces pieces;
  const auto add_heads = [&](const LayerConfig& layer, uint8_t* start, size_t row_bytes, int capacity) {
    const size_t used = row_bytes * rows_held(layer, tokens);
    for (int head = 0; head < layer.kv_heads && used > 0; ++head, start += row_bytes * capacity) {
      if (!pieces.empty() && pieces.back().data() + pieces.back().size() == start) {
        pieces.back() = {pieces.back().data(), pieces.back().size() + used};
      } else {
        pieces.emplace_back(start, used);
      }
    }
  };
  for (size_t i = 0; i < layers_.size(); ++i) {
    const LayerConfig& layer = config_.layers[i];
    if ((layer.window > 0) != sliding) continue;
    const HeadBytes head = kv_head_bytes(layer, traits_);
    add_heads(layer, layers_[i].keys, head.keys, layers_[i].capacity);
    add_heads(layer, layers_[i].values, head.values, layers_[i].capacity);
  }
  return pieces;
}

void KvCache::fill_with_noise(Backend& backend, int length) {
  rewind(0);
  // Read as 16-bit floats these lie between 1/16 and 1/8; two of them also make a small 32-bit one.
  std::vector<uint16_t> noise(kMiB / 2);
  std::ranges::generate(noise, [random = std::minstd_rand()]() mutable { return (random() & 0x83ff) | 0x2c00; });

  for (const Pieces& pieces : {ring_rows(length), full_rows(length)}) {
    for (const std::span<uint8_t> piece : pieces) {
      for (uint64_t at = 0; at < piece.size(); at += kMiB) {
        backend.write(piece.data() + at, noise.data(), std::min<uint64_t>(kMiB, piece.size() - at));
      }
    }
  }
  advance(length);
}

}  // namespace gemlet
