#pragma once

#include "model/pass.h"
#include "model/weight_loader.h"

namespace gemlet {

// The extra input that E2B, E4B and the embedding model give each layer: a projection of the token's embedding, plus,
// in the first two, part of a row of a large table.
class PerLayerInputs {
 public:
  explicit PerLayerInputs(const WeightLoader& weights);

  // Floats for each row that `prepare` and one call of `of_layer` take from the scratch memory.
  static uint64_t floats_per_row(const Config& config);

  // What the inputs of the first `layers` layers will be taken from. The stream must still hold the embeddings.
  //
  // With a table, that is the inputs themselves, so that its rows are read once. Without one it is a copy of the
  // embeddings: a two-way step holds whole sequences, and 8,192 rows of all the inputs would take 400 MB.
  Tensor prepare(const Pass& pass, int layers) const;

  // [rows.count, width]
  Tensor of_layer(const Pass& pass, Tensor prepared, int layer, RowRange rows) const;

 private:
  void show_projection(const Pass& pass, RowRange tile, Tensor projected) const;  // In stages.cpp.

  int width_;
  std::unique_ptr<Weight> table_;
  std::vector<std::unique_ptr<Weight>> projections_;  // With a table, one for all the layers; without, one for each.
  Norm projection_norm_;
};

}  // namespace gemlet
