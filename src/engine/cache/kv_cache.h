#pragma once

#include <vector>

#include "engine/cache/kv_pool.h"

namespace gemlet {

// A copy to be made before a step, of a block that was shared and is about to be written.
struct BlockCopy {
  KvPool::BlockRef from;
  uint8_t* to = nullptr;
  uint64_t bytes = 0;
};

// The keys and values of one sequence, as references to blocks: all of them for the full layers, and those of the
// window for the sliding ones. Copying a cache copies no keys, and that is all there is to a snapshot or a fork.
//
// A step goes `extend`, `span`, and then `advance` or `abandon`.
class KvCache {
 public:
  int length() const { return length_; }
  uint64_t bytes() const;  // Of its blocks, shared or not.

  // The shortest length, other than 0, that it can go back to: the sliding layers must still hold that one's window.
  int earliest_length() const { return earliest_; }
  void rewind(int length);

  // What `extend` would take from the pool now.
  BlockCounts blocks_wanted(const KvLayout& layout, int rows) const;

  // Makes room for a step of up to so many rows. More than kMaxDecodeRows take over the blocks that they push out of
  // the window, unless another holds those, so that a prompt needs no more memory than its answer.
  void extend(KvPool& pool, int rows, std::vector<BlockCopy>& copies);

  // Valid until the cache is next changed. With no rows, it serves to read what is cached.
  Span span(int rows);

  // Keeps the first `rows` of the step: all of them, unless there were at most kMaxDecodeRows.
  void advance(int rows);

  // After a step that failed. If that had taken over blocks, nothing is left.
  void abandon();

  // For blocks that were filled from a file which held less than they have room for.
  void forbid_rewind_before(int length) { earliest_ = std::max(earliest_, length); }

  // The block with this position of a layer, or null if the cache does not hold it.
  uint8_t* block_at(KvKind kind, int position) const;

  // Those of its blocks that the census has not met yet.
  BlockCounts count_in(uint64_t census) const;

 private:
  struct Blocks {
    std::vector<KvPool::BlockRef> held;  // During a long step, null for those that it passes over.
    int first = 0;                       // The number of held[0], counted from the sequence's beginning.
    std::vector<uint8_t*> addresses;     // For `span`.

    int end() const { return first + static_cast<int>(held.size()); }
  };

  // What a step does to the blocks of one kind.
  struct Growth {
    int first_stored = 0;  // A block's number, as are the next two.
    int first_new = 0;
    int end = 0;
    int reusable = 0;
    bool copies_last = false;
  };

  Growth growth_of(const KvLayout& layout, KvKind kind, int rows) const;
  void drop_from(int length);

  const KvLayout* layout_ = nullptr;  // Known from the first step on.
  std::array<Blocks, 2> blocks_;
  int length_ = 0;
  int earliest_ = 0;
  int first_stored_ = 0;  // Of the step, as in BlockTable.
  bool has_reused_ = false;
};

}  // namespace gemlet
