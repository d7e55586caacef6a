#pragma once

#include <memory>
#include <vector>

#include "model/kv_format.h"

namespace gemlet {

// The keys and values of one sequence: a ring for each sliding layer, the whole context for each full one, and nothing
// for the layers that borrow.
class KvCache {
 public:
  // Runs of the back end's memory. Caches with the same context cut theirs at the same places.
  using Pieces = std::vector<std::span<uint8_t>>;

  KvCache(Backend& backend, const Config& config, int context);

  // What a cache holding `tokens` occupies.
  static uint64_t bytes(const Config& config, const BackendTraits& traits, int tokens);
  static uint64_t ring_bytes(const Config& config, const BackendTraits& traits);  // Once they are full.

  const KvRows& layer(int index) const { return layers_[index]; }
  const BackendTraits& traits() const { return traits_; }
  int length() const { return length_; }
  int high_water() const { return high_water_; }  // The greatest length since the cache was last empty.

  // The rings hold the positions just before this one. After a rewind it is past the length.
  int ring_end() const { return ring_end_; }

  // The shortest length for which rings that end at `ring_end` still hold the window.
  int earliest_length(int ring_end) const;

  void advance(int tokens);

  // After a step of so many tokens that failed: it has added nothing, but may have overwritten rows of the rings.
  void spoil(int tokens);

  // Goes back to its first `length` tokens if the rings still hold the window before that point, and otherwise to
  // none.
  void rewind(int length);

  // For saving and restoring: the rows that are in use in rings with this end, and in the full layers at this length.
  Pieces ring_rows(int ring_end) const { return rows_of(true, ring_end); }
  Pieces full_rows(int length) const { return rows_of(false, length); }
  uint64_t used_bytes(int length, int ring_end) const;  // Of both.

  // Says what such rows have been filled with.
  void resume(int length, int ring_end);

  // Fills the cache with finite noise as if it held `length` tokens, to time decoding at depth.
  void fill_with_noise(Backend& backend, int length);

 private:
  Pieces rows_of(bool sliding, int tokens) const;

  const Config& config_;
  const BackendTraits& traits_;
  std::vector<KvRows> layers_;
  std::unique_ptr<Buffer> buffer_;
  int length_ = 0;
  int ring_end_ = 0;
  int high_water_ = 0;
};

}  // namespace gemlet
