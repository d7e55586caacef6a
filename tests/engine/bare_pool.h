#pragma once

#include "engine/cache/kv_cache.h"

namespace gemlet {

// A pool for one sliding layer and one full one, with no model and no back end.
struct BarePool {
  static constexpr int kWindow = 100;

  class Bytes : public Buffer {
   public:
    explicit Bytes(uint64_t count) : bytes_(count) {}
    uint8_t* data() const override { return bytes_.data(); }

   private:
    mutable std::vector<uint8_t> bytes_;
  };

  static KvLayout layout(int head_dim) {
    Config config{
        .layers = {{.window = kWindow, .head_dim = head_dim, .kv_heads = 1}, {.head_dim = head_dim, .kv_heads = 1}}};
    config.layers[0].kv_donor = 0;
    config.layers[1].kv_donor = 1;
    return {config, BackendTraits()};
  }

  BarePool(uint64_t capacity, int head_dim)
      : ledger(MemoryLedger::make(capacity, 0)), pool(layout(head_dim), BackendTraits(), *ledger, [](uint64_t bytes) {
          return std::make_unique<Bytes>(bytes);
        }) {}

  std::shared_ptr<MemoryLedger> ledger;
  KvPool pool;
};

}  // namespace gemlet
