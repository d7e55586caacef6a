#include "engine/cache/kv_cache.h"

#include <algorithm>
#include <utility>

namespace gemlet {

uint64_t KvCache::bytes() const {
  if (!layout_) return 0;
  uint64_t total = 0;
  for (const KvKind kind : kKvKinds) total += layout_->block_bytes(kind) * blocks_[kind].held.size();
  return total;
}

void KvCache::rewind(int length) {
  assert(length == 0 || (earliest_ <= length && length <= length_));
  if (length == 0) *this = {};
  length_ = length;
  drop_from(length);
}

void KvCache::drop_from(int length) {
  for (Blocks& blocks : blocks_) {
    const int kept = std::max(0, divide_up(length, kKvBlockTokens) - blocks.first);
    blocks.held.resize(std::min<size_t>(kept, blocks.held.size()));
    blocks.addresses.clear();
  }
}

KvCache::Growth KvCache::growth_of(const KvLayout& layout, KvKind kind, int rows) const {
  if (layout.block_bytes(kind) == 0) return {};
  const Blocks& blocks = blocks_[kind];
  Growth growth{.first_stored = blocks.first, .end = divide_up(length_ + rows, kKvBlockTokens)};
  if (kind == kSlidingKv && rows > kMaxDecodeRows) {
    growth.first_stored = std::max(blocks.first, layout.first_kept(length_ + rows) / kKvBlockTokens);
  }
  growth.first_new = std::max(blocks.end(), growth.first_stored);
  for (int number = blocks.first; number < std::min(growth.first_stored, blocks.end()); ++number) {
    growth.reusable += blocks.held[number - blocks.first].use_count() == 1 ? 1 : 0;
  }
  growth.copies_last =
      length_ % kKvBlockTokens != 0 && blocks.end() > growth.first_stored && blocks.held.back().use_count() > 1;
  return growth;
}

BlockCounts KvCache::blocks_wanted(const KvLayout& layout, int rows) const {
  BlockCounts wanted{};
  for (const KvKind kind : kKvKinds) {
    const Growth growth = growth_of(layout, kind, rows);
    wanted[kind] = std::max(0, growth.end - growth.first_new - growth.reusable) + (growth.copies_last ? 1 : 0);
  }
  return wanted;
}

void KvCache::extend(KvPool& pool, int rows, std::vector<BlockCopy>& copies) {
  layout_ = &pool.layout();
  for (const KvKind kind : kKvKinds) {
    Blocks& blocks = blocks_[kind];
    Growth growth = growth_of(*layout_, kind, rows);
    if (growth.copies_last) {
      KvPool::BlockRef own = pool.take(kind);
      copies.push_back({std::move(blocks.held.back()), own->data, layout_->block_bytes(kind)});
      blocks.held.back() = std::move(own);
    }
    blocks.held.resize(growth.end - blocks.first);
    auto old = blocks.held.begin();
    for (int number = growth.first_new; number < growth.end; ++number, --growth.reusable) {
      while (growth.reusable > 0 && old->use_count() != 1) ++old;
      blocks.held[number - blocks.first] = growth.reusable > 0 ? *old : pool.take(kind);
      has_reused_ |= growth.reusable > 0;
    }
    if (kind == kSlidingKv) first_stored_ = growth.first_stored * kKvBlockTokens;
  }
}

Span KvCache::span(int rows) {
  Span span{length_, rows};
  for (const KvKind kind : kKvKinds) {
    Blocks& blocks = blocks_[kind];
    blocks.addresses.clear();
    for (const KvPool::BlockRef& block : blocks.held) blocks.addresses.push_back(block ? block->data : nullptr);
    span.tables[kind] = {blocks.addresses, blocks.first, kind == kSlidingKv ? first_stored_ : 0};
  }
  return span;
}

void KvCache::advance(int rows) {
  length_ += rows;
  has_reused_ = false;
  Blocks& sliding = blocks_[kSlidingKv];
  const int first_kept = layout_->first_kept(length_);
  if (const int behind = first_kept / kKvBlockTokens - sliding.first; behind > 0) {
    sliding.held.erase(sliding.held.begin(), sliding.held.begin() + behind);
    sliding.first += behind;
    forbid_rewind_before(first_kept + layout_->window() - 1);
  }
  drop_from(length_);
}

void KvCache::abandon() { rewind(has_reused_ ? 0 : length_); }

uint8_t* KvCache::block_at(KvKind kind, int position) const {
  const Blocks& blocks = blocks_[kind];
  const int index = position / kKvBlockTokens - blocks.first;
  return index >= 0 && position < length_ ? blocks.held[index]->data : nullptr;
}

BlockCounts KvCache::count_in(uint64_t census) const {
  BlockCounts counts{};
  for (const KvKind kind : kKvKinds) {
    for (const KvPool::BlockRef& block : blocks_[kind].held) {
      counts[kind] += std::exchange(block->census, census) != census ? 1 : 0;
    }
  }
  return counts;
}

}  // namespace gemlet
