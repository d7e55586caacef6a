#pragma once

#include "engine/sequence.h"

namespace gemlet {

// What the scheduler asks of the memory. Planning a step goes `make_way`, then any of the others, then `use_rest`.
class StepMemory {
 public:
  virtual ~StepMemory() = default;

  // Shrinks the caches for whoever waits for memory, and to their shares of what the running sequences leave. Returns
  // whether someone still waits.
  virtual bool make_way(uint64_t running_bytes) = 0;

  // What the model could have for sequences, steps and towers if it dropped all its caches.
  virtual uint64_t room() const = 0;

  // Throws a TooLargeError if the sequence could never have so many bytes of that.
  virtual void check_limit(const Sequence& sequence, uint64_t bytes) const = 0;

  // Gives up the next thing in the order of reclaiming, towards a reservation of `bytes`. It leaves the `wanted` free
  // blocks alone. False if there is nothing left.
  virtual bool reclaim(uint64_t bytes, BlockCounts wanted) = 0;

  // These two reclaim what they need, and fail if that is not enough.
  virtual bool reserve_step(int rows) = 0;

  // For the slots among the sequence's next rows. Those whose soft tokens are at hand get them at once.
  virtual std::optional<EncoderWork> reserve_encoder(Sequence& sequence, int rows) = 0;

  // Lets the expert slots have what is left. It asks other engines for `lacking` bytes, or for what could not be
  // reclaimed.
  virtual void use_rest(uint64_t lacking) = 0;

  // KvCache::extend, after reclaiming what that needs. False if it is not enough.
  bool extend(KvCache& cache, int rows, KvPool& pool, std::vector<BlockCopy>& copies) {
    while (true) {
      // A snapshot that goes may leave the cache a block of its own, so this is worked out anew each time.
      const BlockCounts wanted = cache.blocks_wanted(pool.layout(), rows);
      const uint64_t lacking = pool.provide(wanted);
      if (lacking == 0) break;
      if (!reclaim(lacking, wanted)) return false;
    }
    cache.extend(pool, rows, copies);
    return true;
  }
};

}  // namespace gemlet
