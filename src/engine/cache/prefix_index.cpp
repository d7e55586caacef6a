#include "engine/cache/prefix_index.h"

#include <optional>
#include <utility>

namespace gemlet {
namespace {

constexpr size_t kMostInChain = 8;  // Snapshots along one sequence.

// Its keys, its references and itself.
uint64_t snapshot_bytes(int length) { return (sizeof(TokenKey) + 1) * static_cast<uint64_t>(length) + kKiB; }

// Prompts that share a long beginning are told apart by their ends.
bool begins_with(TokenKeys keys, TokenKeys beginning) {
  return beginning.size() <= keys.size() && keys[beginning.size() - 1] == beginning.back() &&
         std::ranges::equal(keys.first(beginning.size()), beginning);
}

}  // namespace

PrefixIndex::PrefixIndex(MemoryLedger& ledger, int most_snapshots)
    : most_snapshots_(most_snapshots), memory_(ledger, MemoryLedger::Use::model) {}

PrefixIndex::Match PrefixIndex::find(TokenKeys prompt) const {
  Match best;
  for (auto snapshot = snapshots_.rbegin(); snapshot != snapshots_.rend(); ++snapshot) {
    const auto agrees_at = [&](size_t position) {
      return position < std::min(prompt.size(), snapshot->keys.size()) && prompt[position] == snapshot->keys[position];
    };
    const int earliest = snapshot->cache.earliest_length();
    if (!agrees_at(best.shared) && !agrees_at(std::max(best.length, earliest - 1))) continue;
    const int length = shared_length(snapshot->keys, prompt);
    best.shared = std::max(best.shared, length);
    if (length > best.length && length >= earliest) best = {&*snapshot, length, best.shared};
  }
  return best;
}

void PrefixIndex::note_use(const Snapshot& snapshot) {
  const auto place = std::ranges::find_if(snapshots_, [&](const Snapshot& held) { return &held == &snapshot; });
  ++place->uses;
  snapshots_.splice(snapshots_.end(), snapshots_, place);
}

uint64_t PrefixIndex::add(TokenKeys keys, const KvCache& cache, Occasion occasion) {
  if (cache.length() == 0) return 0;
  keys = keys.first(cache.length());
  std::vector<Place> chain;
  for (auto place = snapshots_.begin(); place != snapshots_.end(); ++place) {
    if (place->cache.earliest_length() <= cache.earliest_length() && begins_with(place->keys, keys)) {
      place->occasion = std::max(place->occasion, occasion);  // That one serves for all that this one would.
      snapshots_.splice(snapshots_.end(), snapshots_, place);
      return 0;
    }
    if (begins_with(keys, place->keys)) chain.push_back(place);
  }

  const uint64_t bytes = snapshot_bytes(cache.length());
  if (!memory_.try_resize(memory_.bytes() + bytes)) return bytes;
  Snapshot& added = snapshots_.emplace_back(Snapshot{{keys.begin(), keys.end()}, cache, occasion});
  std::erase_if(chain, [&](Place earlier) {
    if (earlier->cache.earliest_length() < cache.earliest_length()) return false;
    added.occasion = std::max(added.occasion, earlier->occasion);
    added.uses += earlier->uses;
    erase(earlier);
    return true;
  });
  thin_out(std::move(chain), cache.length());
  while (snapshots_.size() > most_snapshots_) evict(/*latest_too=*/true);
  return 0;
}

// A snapshot is worth the tokens that it saves over the one before, and prompts tend to part near their ends. One that
// several prompts have begun with belongs to more than this sequence.
void PrefixIndex::thin_out(std::vector<Place> chain, int length) {
  if (chain.size() < kMostInChain) return;
  std::ranges::sort(chain, {}, [](Place place) { return place->cache.length(); });
  std::optional<std::pair<double, Place>> least;
  for (int before = 0; const Place place : chain) {
    const int own = place->cache.length();
    const double worth = (own - std::exchange(before, own)) * (place->occasion == Occasion::breakpoint ? 8.0 : 1.0) /
                         std::max(length - own, 1);
    if (place->uses < 2 && (!least || worth < least->first)) least = {worth, place};
  }
  if (least) erase(least->second);
}

bool PrefixIndex::evict(bool latest_too) {
  if (snapshots_.empty()) return false;
  const auto breakpoint = std::find_if(snapshots_.rbegin(), snapshots_.rend(),
                                       [](const Snapshot& held) { return held.occasion == Occasion::breakpoint; });
  const auto rank = [&](const Snapshot& held) {
    if (breakpoint != snapshots_.rend() && &held == &*breakpoint) return 3;
    return &held == &snapshots_.back() ? 2 : held.occasion == Occasion::chunk ? 0 : 1;
  };
  const auto victim = std::ranges::min_element(snapshots_, {}, rank);
  if (!latest_too && rank(*victim) >= 2) return false;
  erase(victim);
  return true;
}

void PrefixIndex::forget(TokenKeys keys) {
  for (auto place = snapshots_.begin(); place != snapshots_.end();) {
    if (const auto next = place++; begins_with(keys, next->keys)) erase(next);
  }
}

void PrefixIndex::erase(Place place) {
  const uint64_t bytes = snapshot_bytes(place->cache.length());
  snapshots_.erase(place);
  memory_.resize(memory_.bytes() - bytes);
}

}  // namespace gemlet
