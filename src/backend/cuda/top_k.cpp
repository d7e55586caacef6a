#include "backend/cuda/top_k.h"

#include <algorithm>

#include "backend/cuda/kernels/choose.h"
#include "backend/select_top.h"

namespace gemlet::cuda {
namespace {

constexpr int kMostWanted = 1024;
constexpr Candidate kUnused{.id = -1};

}  // namespace

void TopK::find(Tensor logits, std::span<Candidate> best) {
  const int wanted = static_cast<int>(best.size()) / logits.rows;
  const bool is_listed =
      wanted < logits.cols && wanted <= std::min(divide_up(logits.cols, kSegmentLogits), kMostWanted);
  if (is_listed) make_lists(logits, wanted);
  for (int row = 0; row < logits.rows; ++row) {
    const std::span<Candidate> rows_best = best.subspan(static_cast<size_t>(row) * wanted, wanted);
    if (!is_listed || !take_list(row, rows_best)) find_on_host(logits.slice({row, 1}), rows_best);
  }
}

void TopK::make_lists(Tensor logits, int wanted) {
  if (logits.rows > list_count_) {
    const int count = logits.rows > kMaxDecodeRows ? kMostLogitRows : kMaxDecodeRows;
    lists_ = make_pinned(sizeof(Candidate) * count * kListEntries);
    std::fill_n(list_of(0), count * kListEntries, kUnused);
    list_count_ = count;
  }
  ShortListArgs args{.logits = logits, .wanted = wanted, .lists = list_of(0)};
  args.segment_bests = segment_bests_.reserve<unsigned long long>(static_cast<uint64_t>(list_count_) * args.segments());
  args.states = states_.reserve<ListState>(kMostLogitRows);
  for (const Kernel<ShortListArgs>& kernel : short_list_kernels()) {
    gpu_.queue.launch(kernel, dim3(divide_up(args.segments(), kernel.threads / kWarp), logits.rows), args);
  }
  gpu_.queue.synchronize();
}

// False if the list is full, and so may lack some of the best.
bool TopK::take_list(int row, std::span<Candidate> best) {
  Candidate* list = list_of(row);
  const std::span listed(list, std::ranges::find(list, list + kListEntries, kUnused.id, &Candidate::id));
  std::ranges::nth_element(listed, listed.begin() + std::ssize(best), ranks_before);
  std::ranges::copy(listed.first(best.size()), best.begin());
  std::ranges::fill(listed, kUnused);
  return listed.size() < kListEntries;
}

Candidate* TopK::list_of(int row) const {
  return reinterpret_cast<Candidate*>(lists_.get()) + static_cast<ptrdiff_t>(row) * kListEntries;
}

void TopK::find_on_host(Tensor logits, std::span<Candidate> best) {
  row_.resize(logits.cols);
  read_from_card(gpu_.queue, row_.data(), logits.data, row_.size() * sizeof(float));
  select_top(row_, best);
}

}  // namespace gemlet::cuda
