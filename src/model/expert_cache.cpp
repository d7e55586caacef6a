#include "model/expert_cache.h"

#include <algorithm>
#include <cmath>

namespace gemlet {
namespace {

float decay_over(int tokens) { return std::exp2(-static_cast<float>(tokens) / ExpertCache::kHalfLife); }

}  // namespace

ExpertCache::ExpertCache(int experts, int slots)
    : uses_(experts, 0), slot_of_(experts, kNone), slots_(slots), capacity_(slots) {}

void ExpertCache::age(int tokens) {
  const float decay = decay_over(tokens);
  for (float& uses : uses_) uses = uses < 1e-30F ? 0 : uses * decay;  // Subnormal numbers are slow.
}

void ExpertCache::note_use(int expert, int tokens_ago) { uses_[expert] += decay_over(tokens_ago); }

std::optional<int> ExpertCache::find(int expert) const {
  return slot_of_[expert] == kNone ? std::nullopt : std::optional(slot_of_[expert]);
}

float ExpertCache::worth(const Slot& slot) const {
  return slot.pinned ? INFINITY : slot.expert == kNone ? -1 : uses_[slot.expert];
}

int ExpertCache::victim() const {
  const auto least = std::ranges::min_element(slots_.begin(), slots_.begin() + capacity_, {},
                                              [&](const Slot& slot) { return worth(slot); });
  return static_cast<int>(least - slots_.begin());
}

std::optional<int> ExpertCache::admit(int expert) {
  const int slot = victim();
  if (slots_[slot].pinned) return std::nullopt;
  evict(slot);
  slots_[slot].expert = expert;
  return slot_of_[expert] = slot;
}

void ExpertCache::evict(int slot) {
  if (slots_[slot].expert != kNone) slot_of_[slots_[slot].expert] = kNone;
  slots_[slot] = {};
}

void ExpertCache::set_capacity(int capacity) {
  for (int slot = capacity; slot < capacity_; ++slot) evict(slot);
  capacity_ = capacity;
}

}  // namespace gemlet
