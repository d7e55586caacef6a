// The part of the Scheduler that starts waiting sequences.
#include <algorithm>

#include "engine/scheduler.h"
#include "gemlet/error.h"

namespace gemlet {
namespace {

// A sequence starts only if the running ones, and it, have room to grow by this much, and a share of the room is left.
constexpr int kHeadroomTokens = 256;
constexpr int kSpareRoomShare = 32;

// For fewer tokens than this, waiting for another sequence is not worth the step that it costs that one.
constexpr int kLeastAwaitedTokens = 32;

}  // namespace

// With nothing running, one that does not fit is passed over, as a later one may hold the memory that it waits for.
void Scheduler::admit(bool is_memory_awaited) {
  auto running = std::ranges::count_if(entries_, &Entry::is_active);
  for (Entry& entry : entries_) {
    if (running >= limits_.parallel || (running > 0 && is_memory_awaited)) return;
    if (entry.is_running || entry.is_paused) continue;
    const Entry* leader = entry.leader;
    if (leader && !leader->is_paused &&
        (leader->errand == Errand::Kind::load || leader->sequence.cache.length() < entry.awaited_length))
      continue;
    entry.leader = nullptr;
    try {
      if (try_to_start(entry)) {
        ++running;
      } else if (!entry.leader && running > 0) {
        return;
      }
    } catch (const Error&) {
      end(entry, FinishReason::cancelled, std::current_exception());
    }
  }
}

bool Scheduler::try_to_start(Entry& entry) {
  Sequence& sequence = entry.sequence;
  int shared = 0;
  KvCache start = best_start(entry, shared);
  if (follow(entry, start.length())) return false;

  sequence.cache = std::move(start);
  const bool is_alone = std::ranges::none_of(entries_, &Entry::is_active);
  const uint64_t room = memory_.room();
  const uint64_t bytes = is_alone ? bytes_alone(sequence) : bytes_beside_others(entry) + room / kSpareRoomShare;
  if (bytes > room) {
    sequence.cache = {};
    plan_.is_short_of_memory = true;
    if (is_alone) memory_.check_limit(sequence, bytes);
    if (lacking_bytes_ == 0) lacking_bytes_ = bytes - room;
    return false;
  }
  if (const PrefixIndex::Match match = prefixes_.find(sequence.reusable_keys()); match.snapshot) {
    prefixes_.note_use(*match.snapshot);
  }
  entry.is_running = true;
  if (!sequence.cached_tokens) sequence.cached_tokens = sequence.cache.length();
  plan_breakpoints(entry, shared);
  return true;
}

// The longest beginning of the sequence that a snapshot or a running sequence can give. `shared` is set to the longest
// that any has seen.
KvCache Scheduler::best_start(const Entry& entry, int& shared) const {
  const TokenKeys keys = entry.sequence.reusable_keys();
  const PrefixIndex::Match match = prefixes_.find(keys);
  const KvCache* source = match.snapshot ? &match.snapshot->cache : nullptr;
  int length = match.length;
  shared = match.shared;
  for (const Entry& other : entries_) {
    const KvCache& cache = other.sequence.cache;
    const int most = std::min(cache.length(), static_cast<int>(keys.size()));
    if (most <= length || other.sequence.keys[length] != keys[length]) continue;
    const int own = shared_length(keys.first(most), other.sequence.keys);
    shared = std::max(shared, own);
    if (own <= length || own < cache.earliest_length()) continue;
    source = &cache;
    length = own;
  }
  KvCache start = source ? *source : KvCache();
  start.rewind(length);
  return start;
}

// If a running sequence is about to read much of this one's prompt, makes it stop where they part, and waits for that.
bool Scheduler::follow(Entry& entry, int cached) {
  const Sequence& sequence = entry.sequence;
  const int stored = sequence.stored.empty() ? 0 : sequence.stored.back().length;
  Entry* leader = nullptr;
  int length = std::max(cached + kLeastAwaitedTokens, stored - kLeastAwaitedTokens) - 1;
  for (Entry& other : entries_) {
    if (!other.is_active() || other.sequence.unread() == 0) continue;
    const int own = std::min(shared_length(sequence.reusable_keys(), other.sequence.keys), other.sequence.length() - 1);
    if (own <= std::max(length, other.sequence.cache.length())) continue;
    leader = &other;
    length = own;
  }
  if (!leader) return false;

  // A stop that is planned just before serves as well.
  std::vector<int>& stops = leader->breakpoints;
  const auto stop = std::ranges::lower_bound(stops, length, std::greater());
  const bool is_near =
      stop != stops.end() && *stop > std::max(length - kLeastAwaitedTokens, leader->sequence.cache.length());
  entry.awaited_length = is_near ? *stop : *stops.insert(stop, length);
  entry.leader = leader;
  return true;
}

// One that was preempted has more to read than its prompt.
uint64_t Scheduler::extra_bytes(const Sequence& sequence) const {
  if (sequence.unread() == 0) return 0;
  return std::max(sequence.extra_bytes, sequence.generated() > 0 ? limits_.chunk_bytes : 0);
}

uint64_t Scheduler::bytes_alone(const Sequence& sequence) const {
  return pool_.slabs().bytes_for(pool_.layout().most_blocks(sequence.length())) + extra_bytes(sequence);
}

// Blocks that several share are counted once. The temporaries of a step and a tower serve all of them.
uint64_t Scheduler::bytes_beside_others(const Entry& newcomer) {
  const uint64_t census = pool_.new_census();
  BlockCounts blocks{};
  uint64_t most_extra = 0;
  for (const Entry& entry : entries_) {
    if (!entry.is_active() && &entry != &newcomer) continue;
    const Sequence& sequence = entry.sequence;
    const int length = std::min(sequence.length() + kHeadroomTokens, sequence.prompt_tokens + sequence.limit);
    const int more = divide_up(length, kKvBlockTokens) - sequence.cache.length() / kKvBlockTokens;
    const BlockCounts own = sequence.cache.count_in(census);
    const BlockCounts most = pool_.layout().most_blocks(length);
    for (const KvKind kind : kKvKinds) blocks[kind] += std::min(own[kind] + more, most[kind]);
    most_extra = std::max(most_extra, extra_bytes(sequence));
  }
  return pool_.slabs().bytes_for(blocks) + most_extra;
}

// A later prompt is likeliest to part from this one where its answer begins, where its last question does, where the
// system's turn ends, and where this one parted from another. Stopping at any but the first costs a step, so it is only
// done where the window will have moved on, and enough would be saved.
void Scheduler::plan_breakpoints(Entry& entry, int shared) const {
  const Sequence& sequence = entry.sequence;
  entry.breakpoints.clear();
  if (sequence.generated() > 0) return;
  const int end = sequence.length() - 1;
  const int window = pool_.layout().window();
  if ((limits_.keeps_prompts || limits_.saves_prompts) && window > 0 && end > window + kMaxDecodeRows) {
    std::vector<int> turns;
    for (int position = 0; position < end; ++position) {
      if (sequence.text.ids[position] == limits_.turn_marker) turns.push_back(position);
    }
    std::vector<int> partings = {shared};
    if (turns.size() > 2) partings.insert(partings.end(), {turns[1], turns[turns.size() - 2]});
    std::ranges::sort(partings);
    for (int previous = sequence.cache.length(); const int parting : partings) {
      if (parting - previous <= window / 2 || parting + kMaxDecodeRows >= end) continue;
      entry.breakpoints.push_back(previous = parting);
    }
  }
  entry.breakpoints.push_back(end);
  std::ranges::reverse(entry.breakpoints);
}

}  // namespace gemlet
