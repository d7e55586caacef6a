#pragma once

#include "engine/cache/kv_cache.h"
#include "model/decoder.h"

namespace gemlet {

// Blocks without a limit, for tests that run a decoder by hand.
class TestPool {
 public:
  TestPool(Backend& backend, const Config& config)
      : backend_(backend),
        pool_(KvLayout(config, backend.traits()), backend.traits(), *ledger_,
              [&backend](uint64_t bytes) { return backend.allocate(bytes); }) {}

  // The cache's next rows, for a step. It is for the caller to advance the cache after that.
  SequenceRows next(KvCache& cache, int rows) {
    std::vector<BlockCopy> copies;
    pool_.provide(cache.blocks_wanted(pool_.layout(), rows));
    cache.extend(pool_, rows, copies);
    for (const auto& [from, to, bytes] : copies) backend_.copy(to, from->data, bytes);
    return {cache.span(rows)};
  }

 private:
  Backend& backend_;
  std::shared_ptr<MemoryLedger> ledger_ = MemoryLedger::make(1024 * kGiB, 0);
  KvPool pool_;
};

}  // namespace gemlet
