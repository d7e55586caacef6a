#pragma once

#include <memory>
#include <vector>

#include "engine/prompt/prompt_encoder.h"
#include "model/kv_cache.h"

namespace gemlet {

// What a position of a prompt holds: a token's id, or for a slot, a hash of its picture or sound and its place there.
// The first key is salted with the adapter, so that prompts with different ones have no beginning in common.
using TokenKey = uint64_t;
constexpr TokenKey kMediaBit = TokenKey{1} << 63;
std::vector<TokenKey> keys_of(const EncodedPrompt& text, RowRange positions);

// A copy of a cache's rings. The full layers need none, as they only grow.
class Snapshot {
 public:
  // `tally` counts the bytes of all snapshots that exist.
  Snapshot(Backend& backend, const KvCache& cache, uint64_t& tally);
  Snapshot(const Snapshot&) = delete;
  Snapshot& operator=(const Snapshot&) = delete;
  ~Snapshot() { tally_ -= bytes_; }

  static uint64_t bytes_for(const KvCache& cache) {
    return cache.traits().footprint(cache.used_bytes(0, cache.ring_end()));
  }

  int ring_end() const { return ring_end_; }
  void restore(Backend& backend, const KvCache& cache) const;

 private:
  int ring_end_;
  uint64_t bytes_;
  std::unique_ptr<Buffer> buffer_;
  uint64_t& tally_;
};

// A cache, what it was filled from, and the snapshots that let it go back further than its rings reach.
class Sequence {
 public:
  // A length that the sequence can go back to.
  struct Point {
    int length = 0;
    std::shared_ptr<const Snapshot> snapshot;  // Null if the rings reach it as they are.
    bool lasting = false;                      // A later prompt is likely to part from this one here.
  };

  Sequence(Backend& backend, const Config& config, int context) : backend_(backend), cache_(backend, config, context) {}

  KvCache& cache() { return cache_; }
  const KvCache& cache() const { return cache_; }
  int length() const { return cache_.length(); }
  std::span<const TokenKey> keys() const { return std::span(keys_).first(length()); }

  // Before rows are added to the cache, says what they are.
  void expect(std::span<const TokenKey> keys);

  int shared_length(std::span<const TokenKey> keys) const;
  Point best_point(int most) const;  // The longest of at most this length.

  // Becomes `source` as it was at `point`. The source may be this sequence.
  void resume_from(const Sequence& source, const Point& point);
  void clear() { resume_from(*this, {}); }

  // Makes the present length a point to come back to. The points are thinned out, most of all the early ones.
  void remember(bool lasting, uint64_t& tally);

  // Drops the earliest point for which `is_spare(point, is_latest)` holds. False if there is none.
  bool forget_one(const std::function<bool(const Point&, bool)>& is_spare);

 private:
  Backend& backend_;
  KvCache cache_;
  std::vector<TokenKey> keys_;  // Those in the cache, and after a rewind or a step that failed, some more.
  std::vector<Point> points_;   // By length.
};

}  // namespace gemlet
