#include "engine/cache/prefix_cache.h"

#include <algorithm>

namespace gemlet {

PrefixCache::PrefixCache(Backend& backend, const Config& config, const MemoryPlan& plan, int most_sequences)
    : backend_(backend), config_(config), plan_(plan), most_sequences_(most_sequences) {}

PrefixCache::Match PrefixCache::acquire(std::span<const TokenKey> prompt, const MakeRoom& make_room) {
  Entry* source = nullptr;
  Sequence::Point point;
  int shared = 0;
  for (Entry& entry : entries_) {
    const int length = entry.sequence.shared_length(prompt);
    shared = std::max(shared, length);
    Sequence::Point candidate = entry.sequence.best_point(length);
    if (candidate.length > point.length || (candidate.length == point.length && source && !entry.in_use)) {
      source = &entry;
      point = std::move(candidate);
    }
  }

  // A conversation that goes on loses no more than its last answer, and the end of the prompt that asked for it.
  // Anything else is a branch, and leaves its source as it is if there is room for both.
  const bool source_is_idle = source && !source->in_use;
  Entry* target = nullptr;
  if (!source_is_idle || point.length + kMaxDecodeRows < source->prompt_length) {
    if (source_is_idle) source->in_use = true;  // Making room must not drop it.
    target = empty_entry(plan_.sequence_bytes(point.length), make_room);
    if (source_is_idle) source->in_use = false;
  }
  if (!target && source_is_idle) target = source;
  if (!target) target = &entries_.emplace_back(Entry{{backend_, config_, plan_.context()}});

  target->sequence.resume_from(source ? source->sequence : target->sequence, point);
  target->in_use = true;
  target->prompt_length = static_cast<int>(prompt.size());
  return {&target->sequence, shared};
}

PrefixCache::Entry* PrefixCache::empty_entry(uint64_t bytes, const MakeRoom& make_room) {
  if (entries_.size() >= most_sequences_ && !drop_sequence(true)) return nullptr;
  if (!make_room(bytes)) return nullptr;
  return &entries_.emplace_back(Entry{{backend_, config_, plan_.context()}});
}

void PrefixCache::release(Sequence& sequence) {
  const auto entry = std::ranges::find_if(entries_, [&](const Entry& held) { return &held.sequence == &sequence; });
  entry->in_use = false;
  entries_.splice(entries_.end(), entries_, entry);
}

void PrefixCache::remember(Sequence& sequence, bool lasting, const MakeRoom& make_room) {
  const uint64_t bytes = Snapshot::bytes_for(sequence.cache());
  if (bytes > 0 && make_room(bytes)) sequence.remember(lasting, snapshot_bytes_);
}

uint64_t PrefixCache::bytes_of(bool in_use) const {
  uint64_t bytes = 0;
  for (const Entry& entry : entries_) {
    if (entry.in_use == in_use) bytes += plan_.sequence_bytes(entry.sequence.cache().high_water());
  }
  return bytes;
}

void PrefixCache::trim(uint64_t wanted, uint64_t limit) {
  while (idle_bytes() > wanted) {
    if (drop_snapshot(false, false) || drop_sequence(false) || drop_snapshot(true, false)) continue;
    if (idle_bytes() <= limit || !(drop_snapshot(true, true) || drop_sequence(true))) return;
  }
}

bool PrefixCache::drop_snapshot(bool lasting_too, bool latest_too) {
  return std::ranges::any_of(entries_, [&](Entry& entry) {
    return entry.sequence.forget_one([&](const Sequence::Point& point, bool is_latest) {
      return (lasting_too || !point.lasting) && (latest_too || !is_latest);
    });
  });
}

bool PrefixCache::drop_sequence(bool latest_too) {
  if (std::ranges::count(entries_, false, &Entry::in_use) <= (latest_too ? 0 : 1)) return false;
  entries_.erase(std::ranges::find(entries_, false, &Entry::in_use));
  return true;
}

}  // namespace gemlet
