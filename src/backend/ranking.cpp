#include "backend/ranking.h"

#include <algorithm>
#include <bit>
#include <limits>

namespace gemlet {
namespace {

// Once `best` is full it is a heap with the worst on top. Few logits beat that, so whole runs are ruled out by a loop
// that vectorises.
std::span<Candidate> select_top(std::span<const float> logits, std::span<const uint64_t> allowed,
                                std::span<Candidate> best) {
  constexpr int kRun = 64;
  const int count = static_cast<int>(allowed.empty() ? logits.size() : std::min(logits.size(), kRun * allowed.size()));
  size_t found = 0;
  for (int first = 0; first < count; first += kRun) {
    const int end = std::min(first + kRun, count);
    uint64_t open = (allowed.empty() ? ~uint64_t{0} : allowed[first / kRun]) & ~uint64_t{0} >> (first + kRun - end);
    if (found == best.size() && open != 0) {
      const float worst = best.front().logit;
      int beaten = 0;
      for (int id = first; id < end; ++id) beaten += logits[id] <= worst ? 0 : 1;
      if (beaten == 0) continue;
    }
    for (; open != 0; open &= open - 1) {
      const int id = first + std::countr_zero(open);
      if (found < best.size()) {
        best[found++] = {id, logits[id]};
        if (found == best.size() && found < logits.size()) std::ranges::make_heap(best, ranks_before);
      } else if (ranks_before({id, logits[id]}, best.front())) {
        std::ranges::pop_heap(best, ranks_before);
        best.back() = {id, logits[id]};
        std::ranges::push_heap(best, ranks_before);
      }
    }
  }
  return best.first(found);
}

float log_total(std::span<const float> logits, float cap) {
  if (!std::ranges::all_of(logits, [](float logit) { return std::isfinite(logit); })) {
    return std::numeric_limits<float>::quiet_NaN();
  }
  const float highest = soft_cap(std::ranges::max(logits), cap);
  double total = 0;
  for (const float logit : logits) total += std::exp(soft_cap(logit, cap) - highest);
  return highest + static_cast<float>(std::log(total));
}

}  // namespace

void rank_row(std::span<const float> logits, Ranking& ranking) {
  if (!ranking.best.empty()) ranking.best = select_top(logits, ranking.allowed, ranking.best);
  for (auto& [id, logit] : ranking.named) logit = logits[id];
  if (ranking.cap) ranking.log_total = log_total(logits, *ranking.cap);
}

}  // namespace gemlet
