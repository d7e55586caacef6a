#include "model/per_layer_inputs.h"

#include <cmath>

namespace gemlet {

PerLayerInputs::PerLayerInputs(const WeightLoader& weights)
    : width_(weights.config().per_layer_width),
      projection_norm_(weights.norm(weights.config().per_layer_module() + "per_layer_projection_norm")) {
  const std::string name = weights.config().per_layer_module() + "per_layer_model_projection";
  if (weights.config().per_layer_table) table_ = weights.backend().load_table(weights.stored("embed_tokens_per_layer"));
  if (table_) projections_.push_back(weights.matrix(name));
  for (int first = 0; !table_ && first < weights.stored(name).rows; first += width_) {
    projections_.push_back(weights.matrix(weights.stored(name).slice_rows(first, width_)));
  }
  // The reference divides by sqrt(hidden) before this norm, which only changes how much epsilon counts.
  projection_norm_.epsilon *= static_cast<float>(weights.config().hidden_size);
}

uint64_t PerLayerInputs::floats_per_row(const Config& config) {
  const uint64_t width = config.per_layer_width;
  return config.per_layer_table ? config.layer_count() * width : config.hidden_size + width;
}

Tensor PerLayerInputs::prepare(const Pass& pass, int layers) const {
  if (!table_) {
    const Tensor embeddings = pass.scratch.tensor(pass.x.rows, pass.x.cols);
    pass.backend.copy(embeddings.data, pass.x.data, sizeof(float) * pass.x.rows * pass.x.cols);
    return embeddings;
  }
  const Tensor inputs = pass.scratch.tensor(pass.x.rows, layers * width_);
  pass.backend.lookup(*table_, pass.step.tokens, std::sqrt(static_cast<float>(width_)), inputs);
  offer(pass.step.tap, {"embed_tokens_per_layer"}, 0, inputs);
  pass.for_each_tile({0, pass.x.rows}, [&](RowRange tile) {
    const Tensor projected = pass.scratch.tensor(tile.count, inputs.cols);
    pass.project({pass.x.slice(tile)}, tile.first, *projections_.front(), projected);
    if (pass.is_tapped()) show_projection(pass, tile, projected);
    pass.backend.add_normed(inputs.slice(tile).split_rows(width_), projected.split_rows(width_), projection_norm_,
                            1 / std::sqrt(2.0F));
  });
  offer(pass.step.tap, {"per_layer_inputs"}, 0, inputs);
  return inputs;
}

Tensor PerLayerInputs::of_layer(const Pass& pass, Tensor prepared, int layer, RowRange rows) const {
  if (table_) return prepared.slice(rows).columns(layer * width_, width_);
  const Tensor inputs = pass.scratch.tensor(rows.count, width_);
  pass.for_each_tile(rows, [&](RowRange tile) {
    pass.backend.project({prepared.slice(tile)}, *projections_[layer], inputs.slice(tile.within(rows)));
    pass.backend.normalize(inputs.slice(tile.within(rows)), projection_norm_);
  });
  return inputs;
}

}  // namespace gemlet
