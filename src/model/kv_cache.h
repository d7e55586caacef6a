#pragma once

#include <memory>
#include <vector>

#include "model/kv_format.h"

namespace gemlet {

// The keys and values of one sequence: a ring for each sliding layer, the whole context for each full one, and nothing
// for the layers that borrow.
class KvCache {
 public:
  KvCache(Backend& backend, const Config& config, int context);

  // What a cache holding `tokens` occupies.
  static uint64_t bytes(const Config& config, const BackendTraits& traits, int tokens);

  const KvRows& layer(int index) const { return layers_[index]; }
  int length() const { return length_; }
  int high_water() const { return high_water_; }  // The greatest length since the cache was last empty.

  void advance(int tokens);

  // Goes back to its first `length` tokens if the rings still hold the window before that point, and otherwise to
  // none.
  void rewind(int length);

  // Fills the cache with finite noise as if it held `length` tokens, to time decoding at depth.
  void fill_with_noise(Backend& backend, int length);

 private:
  const Config& config_;
  std::vector<KvRows> layers_;
  std::unique_ptr<Buffer> buffer_;
  int length_ = 0;
  int high_water_ = 0;
};

}  // namespace gemlet
