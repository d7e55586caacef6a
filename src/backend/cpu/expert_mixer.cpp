#include "backend/cpu/expert_mixer.h"

#include <array>
#include <cmath>
#include <numeric>

#include "backend/ranking.h"

namespace gemlet::cpu {

void route_row(std::span<const float> scores, const float* expert_scales, std::span<int32_t> experts, float* weights) {
  std::array<Candidate, kMaxExpertsPerRow> room;
  const std::span best = std::span(room).first(experts.size());
  Ranking ranking{.best = best};
  rank_row(scores, ranking);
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

  // Two slabs may add to the same row, so each row belongs to one task.
  const int tasks = is_decoding() ? 0 : workers_.pool.size();
  workers_.pool.for_each(tasks, [&](int task, int /*thread*/) {
    for (int result = 0; const Slab& slab : slabs_) {
      for (int i = slab.choices.first; i < slab.choices.end(); ++i, ++result) {
        if (picks_[i] % tasks == task) add_to_output(choices_[i], result);
      }
    }
  });
  slabs_.clear();
  slab_rows_ = 0;
}

void ExpertMixer::finish() {
  flush();
  for (int choice = 0; is_decoding() && choice < std::ssize(choices_); ++choice) {
    add_to_output(choice, static_cast<int>(std::ranges::find(choices_, choice) - choices_.begin()));
  }
}

void ExpertMixer::add_to_output(int choice, int result) const {
  const Routing& routing = mixture_.routing;
  workers_.kernels.add_scaled(result_rows_.row(result), routing.weights[choice], result_rows_.cols,
                              mixture_.out.row(choice / routing.per_row));
}

void ExpertMixer::discard_workspace() {
  gated_.discard();
  results_.discard();
}

}  // namespace gemlet::cpu
