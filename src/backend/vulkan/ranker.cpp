#include "backend/vulkan/ranker.h"

#include <algorithm>

#include "backend/ranking.h"

namespace gemlet::vulkan {
namespace {

// As in shortlist.comp.
constexpr int kShares = 256;
constexpr int kRoom = 7;

constexpr size_t kRankingsAtOnce = 8;

struct Share {
  int32_t count;  // More than kRoom if many logits are equal.
  int32_t padding;
  std::array<Candidate, kRoom> candidates;
};
using Shortlist = std::array<Share, kShares>;

struct ShortlistArgs {
  const float* logits;
  uint32_t* share_bests;
  Shortlist* list;
  int32_t count;
  int32_t wanted;
  int32_t is_second_pass;
};

bool takes_shortlist(const Ranking& ranking, int cols) {
  return !ranking.best.empty() && ranking.best.size() <= kShares / 2 && cols > kShares && ranking.allowed.empty() &&
         ranking.named.empty() && !ranking.cap;
}

}  // namespace

void Ranker::rank(Tensor logits, std::span<Ranking> rankings) {
  for (size_t first = 0; first < rankings.size(); first += kRankingsAtOnce) {
    rank_some(logits, rankings.subspan(first, std::min(kRankingsAtOnce, rankings.size() - first)));
  }
}

void Ranker::rank_some(Tensor logits, std::span<Ranking> rankings) {
  static_assert(kRankingsAtOnce * (sizeof(Shortlist) + sizeof(uint32_t) * kShares) <= kWorkspaceBytes);
  auto* lists = reinterpret_cast<Shortlist*>(lists_.reserve<uint8_t>(kWorkspaceBytes));
  auto* share_bests = reinterpret_cast<uint32_t*>(lists + kRankingsAtOnce);
  size_t count = 0;
  for (const int pass : {0, 1}) {
    count = 0;
    for (const Ranking& ranking : rankings) {
      if (!takes_shortlist(ranking, logits.cols)) continue;
      if (count > 0) queue_.overlap_next();
      queue_.dispatch({"shortlist"}, {kShares},
                      ShortlistArgs{logits.row(ranking.row), share_bests + kShares * count, lists + count, logits.cols,
                                    static_cast<int32_t>(ranking.best.size()), pass});
      ++count;
    }
  }
  std::vector<Shortlist> found(count);
  queue_.read(found.data(), Address(lists), sizeof(Shortlist) * count);

  for (auto next = found.begin(); Ranking & ranking : rankings) {
    const Shortlist* list = takes_shortlist(ranking, logits.cols) ? &*next++ : nullptr;
    if (list && std::ranges::max(*list, {}, &Share::count).count <= kRoom) {
      std::vector<Candidate> listed;
      for (const Share& share : *list) std::copy_n(share.candidates.begin(), share.count, std::back_inserter(listed));
      std::ranges::partial_sort_copy(listed, ranking.best, ranks_before);
      continue;
    }
    row_.resize(logits.cols);
    queue_.read(row_.data(), Address(logits.row(ranking.row)), sizeof(float) * logits.cols);
    rank_row(row_, ranking);
  }
}

}  // namespace gemlet::vulkan
