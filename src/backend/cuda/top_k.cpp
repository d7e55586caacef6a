#include "backend/cuda/top_k.h"

#include <algorithm>

#include "backend/cuda/kernels/choose.h"
#include "backend/select_top.h"

namespace gemlet::cuda {
namespace {

constexpr int kMostWanted = 1024;
constexpr int kListEntries = kMostWanted * kSegmentLogits + 1;  // An unused one always marks the end.
constexpr Candidate kUnused{.id = -1};

}  // namespace

void TopK::find(Tensor logits, std::span<Candidate> best) {
  const int wanted = static_cast<int>(best.size());
  const int segments = divide_up(logits.cols, kSegmentLogits);
  if (wanted == logits.cols || wanted > std::min(segments, kMostWanted)) return find_on_host(logits, best);

  if (!list_) {
    list_ = make_pinned(kListEntries * sizeof(Candidate));
    std::fill_n(reinterpret_cast<Candidate*>(list_.get()), kListEntries, kUnused);
  }
  auto* list = reinterpret_cast<Candidate*>(list_.get());
  auto* counters = counters_.reserve<unsigned long long>(segments + 2);
  for (const Kernel<ShortListArgs>& kernel : short_list_kernels()) {
    gpu_.queue.launch_warps(
        kernel, segments,
        {logits.data, logits.cols, wanted, counters + 2, counters + 1, reinterpret_cast<int*>(counters), list});
  }
  gpu_.queue.synchronize();

  const std::span listed(list, std::ranges::find(list, list + kListEntries, kUnused.id, &Candidate::id));
  std::ranges::partial_sort_copy(listed, best, ranks_before);
  std::ranges::fill(listed, kUnused);
}

void TopK::find_on_host(Tensor logits, std::span<Candidate> best) {
  row_.resize(logits.cols);
  read_from_card(gpu_.queue, row_.data(), logits.data, row_.size() * sizeof(float));
  select_top(row_, best);
}

}  // namespace gemlet::cuda
