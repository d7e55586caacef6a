#include "model/per_layer_inputs.h"

#include <cmath>

namespace gemlet {

PerLayerInputs::PerLayerInputs(const WeightLoader& weights)
    : width_(weights.config().per_layer_width),
      table_(weights.backend().load_table(weights.stored("embed_tokens_per_layer"))),
      projection_(weights.matrix("per_layer_model_projection")),
      projection_norm_(weights.norm("per_layer_projection_norm")) {
  // The reference divides by sqrt(hidden) before this norm, which only changes how much epsilon counts.
  projection_norm_.epsilon *= static_cast<float>(weights.config().hidden_size);
}

Tensor PerLayerInputs::compute(const Pass& pass, int layers) const {
  const Tensor inputs = pass.scratch.tensor(pass.x.rows, layers * width_);
  pass.backend.lookup(*table_, pass.step.tokens, std::sqrt(static_cast<float>(width_)), inputs);
  offer(pass.step.tap, {"embed_tokens_per_layer"}, 0, inputs);
  pass.for_each_tile({0, pass.x.rows}, [&](RowRange tile) {
    const Tensor projected = pass.scratch.tensor(tile.count, inputs.cols);
    pass.backend.project({pass.x.slice(tile)}, *projection_, projected);
    if (pass.is_tapped()) show_projection(pass, tile, projected);
    pass.backend.add_normed(inputs.slice(tile).split_rows(width_), projected.split_rows(width_), projection_norm_,
                            1 / std::sqrt(2.0F));
  });
  offer(pass.step.tap, {"per_layer_inputs"}, 0, inputs);
  return inputs;
}

}  // namespace gemlet
