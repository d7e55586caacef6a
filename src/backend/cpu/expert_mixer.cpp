#include "backend/cpu/expert_mixer.h"

#include <array>
#include <cmath>
#include <numeric>

#include "backend/select_top.h"

namespace gemlet::cpu {

void route_row(std::span<const float> scores, const float* expert_scales, std::span<int32_t> experts, float* weights) {
  std::array<Candidate, kMaxExpertsPerRow> room;
  const std::span best = std::span(room).first(experts.size());
  select_top(scores, best);
  std::ranges::sort(best, ranks_before);
  float total = 0;
  for (size_t i = 0; i < best.size(); ++i) total += weights[i] = std::exp(best[i].logit - best[0].logit);
  for (size_t i = 0; i < best.size(); ++i) {
    experts[i] = best[i].id;
    weights[i] = weights[i] / total * expert_scales[best[i].id];
  }
}

void ExpertMixer::begin(const Mixture& mixture) {
  mixture_ = mixture;
  slabs_.clear();
  slab_rows_ = 0;
  const Routing& routing = mixture.routing;
  choices_.resize(static_cast<size_t>(routing.rows) * routing.per_row);
  std::iota(choices_.begin(), choices_.end(), 0);
  std::ranges::sort(choices_, {}, [&](int choice) { return std::pair(routing.experts[choice], choice); });
  picks_.resize(choices_.size());
  std::ranges::transform(choices_, picks_.begin(), [&](int choice) { return choice / routing.per_row; });

  const int rows = std::min(static_cast<int>(choices_.size()), Products::kMaxRows);
  const int hidden = mixture.out.cols;
  result_rows_ = {results_.reserve<float>(static_cast<size_t>(rows) * hidden), rows, hidden, hidden};
  workers_.for_each_row(routing.rows, hidden,
                        [&](int row, int /*thread*/) { std::fill_n(mixture.out.row(row), hidden, 0.0F); });
}

std::span<const int> ExpertMixer::choices_of(int expert) const {
  const auto expert_of = [&](int choice) { return mixture_.routing.experts[choice]; };
  return {std::ranges::lower_bound(choices_, expert, {}, expert_of),
          std::ranges::upper_bound(choices_, expert, {}, expert_of)};
}

void ExpertMixer::add(int expert, const ExpertMatrices& matrices) {
  const std::span<const int> choices = choices_of(expert);
  const RowRange all{static_cast<int>(choices.data() - choices_.data()), static_cast<int>(choices.size())};
  for (int first = all.first; first < all.end(); first += Products::kMaxRows) {
    const int count = std::min(Products::kMaxRows, all.end() - first);
    if (slab_rows_ + count > Products::kMaxRows) flush();
    slabs_.push_back({&matrices, {first, count}});
    slab_rows_ += count;
  }
}

void ExpertMixer::flush() {
  if (slabs_.empty()) return;
  const int width = slabs_.front().matrices->gate.rows;
  const Tensor gated{gated_.reserve<float>(static_cast<size_t>(result_rows_.rows) * width), slab_rows_, width, width};

  batch_.clear();
  for (int row = 0; const Slab& slab : slabs_) {
    batch_.push_back({.in = mixture_.in,
                      .picks = &picks_[slab.choices.first],
                      .weight = &slab.matrices->gate,
                      .up = &slab.matrices->up,
                      .out = gated.slice({row, slab.choices.count})});
    row += slab.choices.count;
  }
  products_.run(batch_);

  for (int row = 0, i = 0; const Slab& slab : slabs_) {
    const RowRange rows{row, slab.choices.count};
    batch_[i++] = {.in = {gated.slice(rows)},
                   .weight = &slab.matrices->down,
                   .out = result_rows_.slice(is_decoding() ? slab.choices : rows)};
    row = rows.end();
  }
  products_.run(batch_);

  if (!is_decoding()) {
    constexpr int kColsPerTask = 256;  // By column, as two slabs may add to the same row.
    workers_.pool.for_each(divide_up(result_rows_.cols, kColsPerTask), [&](int task, int /*thread*/) {
      const int first = task * kColsPerTask;
      const int cols = std::min(kColsPerTask, result_rows_.cols - first);
      for (size_t i = 0; i < slabs_.size(); ++i) {
        const RowRange choices = slabs_[i].choices;
        add_to_output(std::span(choices_).subspan(choices.first, choices.count), batch_[i].out.columns(first, cols),
                      first);
      }
    });
  }
  slabs_.clear();
  slab_rows_ = 0;
}

void ExpertMixer::finish() {
  flush();
  for (int choice = 0; is_decoding() && choice < std::ssize(choices_); ++choice) {
    const auto place = std::ranges::find(choices_, choice);
    add_to_output({place, 1}, result_rows_.slice({static_cast<int>(place - choices_.begin()), 1}), 0);
  }
}

void ExpertMixer::add_to_output(std::span<const int> choices, Tensor results, int first_col) const {
  const Routing& routing = mixture_.routing;
  for (int i = 0; i < results.rows; ++i) {
    float* out = mixture_.out.row(choices[i] / routing.per_row) + first_col;
    workers_.kernels.add_scaled(results.row(i), routing.weights[choices[i]], results.cols, out);
  }
}

void ExpertMixer::discard_workspace() {
  gated_.discard();
  results_.discard();
}

}  // namespace gemlet::cpu
