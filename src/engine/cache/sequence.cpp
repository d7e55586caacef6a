#include "engine/cache/sequence.h"

#include <algorithm>

namespace gemlet {
namespace {

constexpr size_t kMostPoints = 8;

}  // namespace

std::vector<TokenKey> keys_of(const EncodedPrompt& text, RowRange positions) {
  std::vector<TokenKey> keys(text.ids.begin() + positions.first, text.ids.begin() + positions.end());
  for (const MediaRun& run : text.media) {
    const int end = std::min(run.slots.end(), positions.end());
    for (int position = std::max(run.slots.first, positions.first); position < end; ++position) {
      // Each half of the hash is in every other slot, so that a whole run matches only if both do.
      const int slot = position - run.slots.first;
      keys[position - positions.first] = (run.content[slot % 2] + slot) | kMediaBit;
    }
  }
  if (positions.first == 0 && !keys.empty()) keys.front() ^= text.adapter.salt;
  return keys;
}

Snapshot::Snapshot(Backend& backend, const KvCache& cache, uint64_t& tally)
    : ring_end_(cache.ring_end()), bytes_(bytes_for(cache)), buffer_(backend.allocate(bytes_)), tally_(tally) {
  uint8_t* next = buffer_->data();
  for (const std::span<uint8_t> piece : cache.ring_rows(ring_end_)) {
    backend.copy(next, piece.data(), piece.size());
    next += piece.size();
  }
  tally_ += bytes_;
}

void Snapshot::restore(Backend& backend, const KvCache& cache) const {
  const uint8_t* next = buffer_->data();
  for (const std::span<uint8_t> piece : cache.ring_rows(ring_end_)) {
    backend.copy(piece.data(), next, piece.size());
    next += piece.size();
  }
}

void Sequence::expect(std::span<const TokenKey> keys) {
  keys_.resize(length());
  keys_.insert(keys_.end(), keys.begin(), keys.end());
}

int Sequence::shared_length(std::span<const TokenKey> keys) const {
  const std::span<const TokenKey> held = this->keys();
  return static_cast<int>(std::ranges::mismatch(held, keys).in1 - held.begin());
}

Sequence::Point Sequence::best_point(int most) const {
  if (most >= cache_.earliest_length(cache_.ring_end())) return {most};
  Point best;
  for (const Point& point : points_) {
    const int length = std::min(most, point.length);
    if (length > best.length && length >= cache_.earliest_length(point.snapshot->ring_end())) {
      best = {length, point.snapshot};
    }
  }
  return best;
}

void Sequence::resume_from(const Sequence& source, const Point& point) {
  // A snapshot from beyond the point still serves for the lengths before it that its rings reach.
  std::vector<Point> points;
  for (Point kept : source.points_) {
    const bool is_covered = !points.empty() && points.back().length == point.length;
    kept.length = std::min(kept.length, point.length);
    if (kept.length > 0 && !is_covered && kept.length >= cache_.earliest_length(kept.snapshot->ring_end())) {
      points.push_back(std::move(kept));
    }
  }
  points_ = std::move(points);

  const bool is_copy = &source != this;
  if (is_copy || point.length == 0) cache_.rewind(0);
  if (point.length == 0) return;
  const auto copy = [&](const KvCache::Pieces& to, const KvCache::Pieces& from) {
    for (size_t i = 0; i < to.size(); ++i) backend_.copy(to[i].data(), from[i].data(), to[i].size());
  };
  const int ring_end = point.snapshot ? point.snapshot->ring_end() : source.cache_.ring_end();
  if (point.snapshot) point.snapshot->restore(backend_, cache_);
  if (is_copy) {
    if (!point.snapshot) copy(cache_.ring_rows(ring_end), source.cache_.ring_rows(ring_end));
    copy(cache_.full_rows(point.length), source.cache_.full_rows(point.length));
    keys_.assign(source.keys_.begin(), source.keys_.begin() + point.length);
  }
  cache_.resume(point.length, ring_end);
}

void Sequence::remember(bool lasting, uint64_t& tally) {
  if (!points_.empty() && points_.back().length == length()) {
    points_.back().lasting |= lasting;
    return;
  }
  points_.push_back({length(), std::make_shared<Snapshot>(backend_, cache_, tally), lasting});
  if (points_.size() <= kMostPoints) return;

  // A point is worth the tokens that it saves over the one before. Prompts tend to part near their ends.
  const auto worth = [&](size_t i) {
    const double saved = points_[i].length - (i > 0 ? points_[i - 1].length : 0);
    return saved * (points_[i].lasting ? 8 : 1) / (length() - points_[i].length);
  };
  size_t least = 0;
  for (size_t i = 1; i + 1 < points_.size(); ++i) {
    if (worth(i) < worth(least)) least = i;
  }
  points_.erase(points_.begin() + static_cast<ptrdiff_t>(least));
}

bool Sequence::forget_one(const std::function<bool(const Point&, bool)>& is_spare) {
  const auto found =
      std::ranges::find_if(points_, [&](const Point& point) { return is_spare(point, &point == &points_.back()); });
  if (found == points_.end()) return false;
  points_.erase(found);
  return true;
}

}  // namespace gemlet
