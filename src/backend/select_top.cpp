#include "backend/select_top.h"

#include <algorithm>
#include <cmath>

namespace gemlet {

bool ranks_before(const Candidate& a, const Candidate& b) {
  if (std::isnan(a.logit) != std::isnan(b.logit)) return std::isnan(a.logit);
  return a.logit > b.logit || (!(a.logit < b.logit) && a.id < b.id);
}

void select_top(std::span<const float> scores, std::span<Candidate> best) {
  const int count = static_cast<int>(scores.size());
  const int wanted = static_cast<int>(best.size());
  for (int id = 0; id < wanted; ++id) best[id] = {id, scores[id]};
  if (wanted == count) return;

  // A heap with the worst on top. Few scores beat that, so whole runs are ruled out by a loop that vectorises.
  constexpr int kRun = 64;
  std::ranges::make_heap(best, ranks_before);
  for (int first = wanted; first < count; first += kRun) {
    const int end = std::min(first + kRun, count);
    const float worst = best.front().logit;
    int beaten = 0;
    for (int id = first; id < end; ++id) beaten += scores[id] <= worst ? 0 : 1;
    for (int id = first; beaten > 0 && id < end; ++id) {
      if (!ranks_before({id, scores[id]}, best.front())) continue;
      std::ranges::pop_heap(best, ranks_before);
      best.back() = {id, scores[id]};
      std::ranges::push_heap(best, ranks_before);
    }
  }
}

}  // namespace gemlet
