#include "engine/drafting/target_state.h"

namespace gemlet {

TargetState::TargetState(Backend& backend, const Decoder& target, const StateRequest& request)
    : backend_(backend), target_(target), last_hidden_(request.last_hidden ? target.embeddings().cols : 0) {
  for (const int layer : request.layers) layers_.emplace(layer, TappedLayer{});
}

bool TargetState::wants(const Stage& stage) const {
  return stage.path == "layers" && stage.part.empty() && layers_.contains(stage.layer);
}

void TargetState::record(const Stage& stage, int /*first_row*/, Tensor values) {
  const int count = std::min(values.rows, kMaxDecodeRows);
  std::vector<float>& last_rows = layers_.at(stage.layer).last_rows;
  last_rows.resize(static_cast<size_t>(count) * values.cols);
  backend_.read(last_rows.data(), values.row(values.rows - count), last_rows.size() * sizeof(float));
}

void TargetState::keep(int row) {
  const Tensor rows = target_.final_rows();
  if (!last_hidden_.empty()) backend_.read(last_hidden_.data(), rows.row(row), last_hidden_.size() * sizeof(float));

  const size_t from_end = static_cast<size_t>(rows.rows - row) * rows.cols;
  for (auto& [index, layer] : layers_) {
    const auto values = std::span(layer.last_rows).last(std::min(from_end, layer.last_rows.size())).first(rows.cols);
    layer.kept.assign(values.begin(), values.end());
  }
}

}  // namespace gemlet
