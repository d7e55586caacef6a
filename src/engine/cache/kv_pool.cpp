#include "engine/cache/kv_pool.h"

#include <algorithm>

#include "os/pages.h"

namespace gemlet {
namespace {

// A slab has at least so many pages, so that rounding up to whole ones wastes little.
constexpr uint64_t kSlabPages = 16;

}  // namespace

KvPool::Slabs::Slabs(const KvLayout& layout, const BackendTraits& traits) {
  const uint64_t page = std::max(traits.buffer_page_bytes, page_size());
  for (const KvKind kind : kKvKinds) {
    const uint64_t block = layout.block_bytes(kind);
    blocks_[kind] = block > 0 ? static_cast<int>(divide_up(kSlabPages * page, block)) : 1;
    const uint64_t bytes = round_up(block * blocks_[kind], page);
    bytes_[kind] = traits.commits_lazily ? with_page_tables(bytes) : bytes;
  }
}

uint64_t KvPool::Slabs::bytes_for(BlockCounts blocks) const {
  uint64_t total = 0;
  for (const KvKind kind : kKvKinds) total += bytes_[kind] * divide_up(std::max(blocks[kind], 0), blocks_[kind]);
  return total;
}

KvPool::KvPool(KvLayout layout, const BackendTraits& traits, MemoryLedger& ledger, Allocate allocate)
    : layout_(std::move(layout)),
      shape_(layout_, traits),
      allocate_(std::move(allocate)),
      memory_(ledger, MemoryLedger::Use::model) {}

uint64_t KvPool::slab_bytes() const {
  uint64_t total = 0;
  for (const KvKind kind : kKvKinds) total += shape_.bytes_of_one(kind) * stocks_[kind].slabs.size();
  return total;
}

uint64_t KvPool::used_bytes() const {
  uint64_t total = 0;
  for (const KvKind kind : kKvKinds) {
    const Stock& stock = stocks_[kind];
    total += layout_.block_bytes(kind) * (stock.slabs.size() * shape_.blocks_in_one(kind) - stock.free_blocks);
  }
  return total;
}

uint64_t KvPool::provide(BlockCounts wanted) {
  const uint64_t more = shape_.bytes_for(
      {wanted[kFullKv] - stocks_[kFullKv].free_blocks, wanted[kSlidingKv] - stocks_[kSlidingKv].free_blocks});
  if (more == 0) return 0;
  if (!memory_.try_resize(memory_.bytes() + more)) return more;
  try {
    for (const KvKind kind : kKvKinds) {
      while (stocks_[kind].free_blocks < wanted[kind]) add_slab(kind);
    }
  } catch (...) {
    memory_.resize(slab_bytes());
    throw;
  }
  return 0;
}

void KvPool::add_slab(KvKind kind) {
  const int blocks = shape_.blocks_in_one(kind);
  Slab slab{allocate_(layout_.block_bytes(kind) * blocks)};
  for (int i = blocks - 1; i >= 0; --i) slab.free.push_back(slab.buffer->data() + layout_.block_bytes(kind) * i);
  Stock& stock = stocks_[kind];
  stock.slabs.emplace(++slabs_made_, std::move(slab));
  stock.open.insert(slabs_made_);
  stock.free_blocks += blocks;
}

KvPool::BlockRef KvPool::take(KvKind kind) {
  Stock& stock = stocks_[kind];
  assert(stock.free_blocks > 0);
  const uint64_t number = *stock.open.begin();
  Slab& slab = stock.slabs.at(number);
  uint8_t* data = slab.free.back();
  slab.free.pop_back();
  --stock.free_blocks;
  if (slab.free.empty()) stock.open.erase(number);
  return {new Block{data}, [&stock, &slab, number](const Block* block) {
            slab.free.push_back(block->data);
            ++stock.free_blocks;
            stock.open.insert(number);
            delete block;
          }};
}

bool KvPool::trim(uint64_t bytes, BlockCounts wanted) {
  uint64_t freed = 0;
  for (const KvKind kind : kKvKinds) {
    Stock& stock = stocks_[kind];
    const int blocks = shape_.blocks_in_one(kind);
    for (auto open = stock.open.end(); open != stock.open.begin() && freed < bytes;) {
      if (stock.free_blocks - blocks < wanted[kind]) break;
      if (std::ssize(stock.slabs.at(*--open).free) < blocks) continue;
      stock.slabs.erase(*open);
      open = stock.open.erase(open);
      stock.free_blocks -= blocks;
      freed += shape_.bytes_of_one(kind);
    }
  }
  if (freed > 0) memory_.resize(slab_bytes());
  return freed > 0;
}

}  // namespace gemlet
