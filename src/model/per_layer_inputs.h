#pragma once

#include "model/pass.h"
#include "model/weight_loader.h"

namespace gemlet {

// The extra input that E2B and E4B give each layer: part of a row of a large table, plus a projection of the token's
// embedding.
class PerLayerInputs {
 public:
  explicit PerLayerInputs(const WeightLoader& weights);

  // [rows, layers * width] for the first `layers` layers. The stream must still hold the embeddings.
  Tensor compute(const Pass& pass, int layers) const;

 private:
  void show_projection(const Pass& pass, RowRange tile, Tensor projected) const;  // In stages.cpp.

  int width_;
  std::unique_ptr<Weight> table_;
  std::unique_ptr<Weight> projection_;
  Norm projection_norm_;
};

}  // namespace gemlet
