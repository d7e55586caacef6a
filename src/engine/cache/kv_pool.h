#pragma once

#include <functional>
#include <map>
#include <memory>
#include <set>

#include "gemlet/memory.h"
#include "model/kv_format.h"

namespace gemlet {

// The blocks that all keys and values lie in. A block is free again once its last reference has gone.
//
// Memory is taken from the ledger and the back end in slabs, each of a few blocks of one kind, as they are needed. It
// is for one thread at a time, and must outlive its blocks.
class KvPool {
 public:
  struct Block {
    uint8_t* data = nullptr;
    mutable uint64_t census = 0;  // The last one that counted it.
  };
  using BlockRef = std::shared_ptr<const Block>;
  using Allocate = std::function<std::unique_ptr<Buffer>(uint64_t bytes)>;

  // How the blocks of each kind are packed.
  class Slabs {
   public:
    Slabs(const KvLayout& layout, const BackendTraits& traits);

    int blocks_in_one(KvKind kind) const { return blocks_[kind]; }
    uint64_t bytes_of_one(KvKind kind) const { return bytes_[kind]; }
    uint64_t bytes_for(BlockCounts blocks) const;  // In whole slabs.

   private:
    BlockCounts blocks_{};
    std::array<uint64_t, 2> bytes_{};
  };

  KvPool(KvLayout layout, const BackendTraits& traits, MemoryLedger& ledger, Allocate allocate);

  const KvLayout& layout() const { return layout_; }
  const Slabs& slabs() const { return shape_; }
  uint64_t bytes() const { return memory_.bytes(); }
  uint64_t used_bytes() const;

  // Sees to it that so many blocks are free, and returns 0; or else the bytes that the ledger would have to give.
  uint64_t provide(BlockCounts wanted);

  BlockRef take(KvKind kind);  // One of those that were provided.

  // Gives back empty slabs until they come to `bytes`, but leaves `wanted` blocks free. False if there were none.
  bool trim(uint64_t bytes, BlockCounts wanted = {});

  // Begins a count of blocks in which each is counted once, however many hold it.
  uint64_t new_census() { return ++censuses_; }

 private:
  struct Slab {
    std::unique_ptr<Buffer> buffer;
    std::vector<uint8_t*> free;
  };

  // Blocks are taken from the oldest slab that has one, so that the later slabs get a chance to empty.
  struct Stock {
    std::map<uint64_t, Slab> slabs;  // By number.
    std::set<uint64_t> open;         // Those with a free block.
    int free_blocks = 0;
  };

  void add_slab(KvKind kind);
  uint64_t slab_bytes() const;

  KvLayout layout_;
  Slabs shape_;
  Allocate allocate_;
  Reservation memory_;
  std::array<Stock, 2> stocks_;
  uint64_t slabs_made_ = 0;
  uint64_t censuses_ = 0;
};

}  // namespace gemlet
