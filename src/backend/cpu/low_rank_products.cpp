#include "backend/cpu/low_rank_products.h"

namespace gemlet::cpu {
namespace {

constexpr int kOutputsPerTask = 4 * LowRank::kBlockOutputs;
static_assert(LowRank::kBlockOutputs == kCombinedOutputs);

int tasks_of(const LowRankProjection& projection) { return divide_up(projection.out.cols, kOutputsPerTask); }

}  // namespace

void LowRankProducts::add(const Input& in, std::span<const LowRankProjection> projections) {
  shrink(in, projections);
  int tasks = 0;
  for (const LowRankProjection& projection : projections) tasks += tasks_of(projection);
  workers_.pool.for_each(tasks, [&](int task, int /*thread*/) {
    const LowRankProjection* projection = projections.data();
    for (; task >= tasks_of(*projection); ++projection) task -= tasks_of(*projection);
    const auto& [factors, inner, out] = *projection;
    const ptrdiff_t first = ptrdiff_t{task} * kOutputsPerTask;
    const int count = std::min(kOutputsPerTask, out.cols - static_cast<int>(first));
    for (int row = 0; row < out.rows; ++row) {
      workers_.kernels.add_combination(inner.row(row), factors.rank, factors.b + first * factors.rank, factors.scale,
                                       count, out.row(row) + first);
    }
  });
}

// inner = in · aᵀ. A whole `a` would be one task, so in decoding, where its bytes are the cost, threads share its rows.
void LowRankProducts::shrink(const Input& in, std::span<const LowRankProjection> projections) {
  constexpr int kSharedRows = 4;
  parts_.clear();
  batch_.clear();
  for (const auto& [factors, inner, out] : projections) {
    const int rows = in.x.rows <= kMaxDecodeRows ? kSharedRows : factors.rank;
    for (int first = 0; first < factors.rank; first += rows) {
      const auto* data = reinterpret_cast<const uint8_t*>(factors.a + ptrdiff_t{first} * in.x.cols);
      parts_.push_back({{Encoding::f16}, rows, in.x.cols, data});
      batch_.push_back({.in = in, .out = inner.columns(first, rows)});
    }
  }
  for (size_t i = 0; i < batch_.size(); ++i) batch_[i].weight = &parts_[i];
  products_.run(batch_);
}

}  // namespace gemlet::cpu
