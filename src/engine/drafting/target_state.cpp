#include "engine/drafting/target_state.h"

namespace gemlet {

TargetTap::TargetTap(Backend& backend, const Decoder& target, const StateRequest& request)
    : backend_(backend), target_(target), wants_last_hidden_(request.last_hidden) {
  for (const int layer : request.layers) last_rows_.try_emplace(layer);
}

bool TargetTap::wants(const Stage& stage) const {
  return stage.path == "layers" && stage.part.empty() && last_rows_.contains(stage.layer);
}

void TargetTap::record(const Stage& stage, int /*first_row*/, Tensor values) {
  const int count = std::min(values.rows, backend_.traits().logit_rows);
  std::vector<float>& rows = last_rows_.at(stage.layer);
  rows.resize(static_cast<size_t>(count) * values.cols);
  backend_.read(rows.data(), values.row(values.rows - count), rows.size() * sizeof(float));
}

void TargetTap::fetch(RowRange rows) {
  if (!wants_last_hidden_) return;
  const Tensor values = target_.final_rows().slice(rows);
  fetched_ = rows;
  last_hidden_.resize(static_cast<size_t>(values.rows) * values.cols);
  backend_.read(last_hidden_.data(), values.data, last_hidden_.size() * sizeof(float));
}

void TargetTap::keep(int row, TargetState& state) const {
  const Tensor final_rows = target_.final_rows();
  if (wants_last_hidden_) {
    const auto first = last_hidden_.begin() + static_cast<ptrdiff_t>(row - fetched_.first) * final_rows.cols;
    state.last_hidden.assign(first, first + final_rows.cols);
  }
  const size_t from_end = static_cast<size_t>(final_rows.rows - row) * final_rows.cols;
  for (const auto& [layer, rows] : last_rows_) {
    const auto values = std::span(rows).last(from_end).first(final_rows.cols);
    state.layer_outputs[layer].assign(values.begin(), values.end());
  }
}

}  // namespace gemlet
