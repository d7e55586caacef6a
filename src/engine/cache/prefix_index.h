#pragma once

#include <list>

#include "engine/cache/kv_cache.h"
#include "engine/cache/token_key.h"

namespace gemlet {

// Snapshots of sequences, which a later prompt may begin with. They hold blocks, and are the first to give them up.
class PrefixIndex {
 public:
  enum class Occasion {
    chunk,       // A prompt's chunk ended here.
    end,         // A request ended here, or was preempted.
    breakpoint,  // A later prompt is likely to part from this one here.
  };

  struct Snapshot {
    std::vector<TokenKey> keys;
    KvCache cache;
    Occasion occasion;
    int uses = 0;
  };

  struct Match {
    const Snapshot* snapshot = nullptr;
    int length = 0;  // How much of the prompt that one can give.
    int shared = 0;  // How much of it any has seen, even if none can go back there.
  };

  // `ledger` is the host's.
  PrefixIndex(MemoryLedger& ledger, int most_snapshots);

  Match find(TokenKeys prompt) const;
  void note_use(const Snapshot& snapshot);

  // `keys` begin with those of the cache. Returns 0; or else the bytes that the ledger would have to give.
  uint64_t add(TokenKeys keys, const KvCache& cache, Occasion occasion);

  // Drops the snapshot that is least likely to be missed. What the next turn of a conversation needs, which is the
  // latest snapshot and the latest breakpoint, goes only with `latest_too`. False if none could go.
  bool evict(bool latest_too);

  // Drops those that a sequence with these keys may have left.
  void forget(TokenKeys keys);

  uint64_t host_bytes() const { return memory_.bytes(); }

 private:
  using Place = std::list<Snapshot>::iterator;

  void erase(Place place);
  void thin_out(std::vector<Place> chain, int length);

  size_t most_snapshots_;
  Reservation memory_;
  std::list<Snapshot> snapshots_;  // The one used longest ago is first.
};

}  // namespace gemlet
