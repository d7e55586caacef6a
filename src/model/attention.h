#pragma once

#include "model/pass.h"
#include "model/weight_loader.h"

namespace gemlet {

// One layer's self-attention. A layer that borrows its keys and values has only queries of its own.
class Attention {
 public:
  Attention(const WeightLoader& weights, int layer);

  // Makes a layer without keys read those of `donor`, which may belong to another model.
  void borrow_keys(const Attention& donor);

  // The result for one tile of rows, before its norm. Earlier tiles have been through `forward` or `store_keys`, and
  // if the layer `looks_ahead`, all have been through `store_keys`.
  Tensor forward(const Pass& pass, const Input& in, int first_row) const;

  // For rows that matter only as keys and values to later ones.
  void store_keys(const Pass& pass, const Input& in, int first_row) const;

  // Moves the step's keys and values to the caches, once no layer needs them in flight.
  void commit_keys(const Pass& pass) const;

  bool owns_keys() const { return k_proj_ != nullptr; }

  // Whether some rows of the step see later ones, as those of a picture or of a two-way model do.
  bool looks_ahead(const Pass& pass) const { return two_way_ || (config_.window > 0 && !pass.step.blocks.empty()); }

 private:
  AttentionLayer describe(const Pass& pass) const;
  void project_and_stage(const Pass& pass, const Input& in, int first_row, std::optional<Tensor> queries) const;

  // In stages.cpp.
  void show_queries(const Pass& pass, int first_row, Tensor queries) const;
  void show_keys_and_values(const Pass& pass, int first_row, Tensor keys, Tensor values) const;

  int layer_;
  LayerConfig config_;
  int heads_;
  bool two_way_;
  KvFormat format_;
  KvPlace place_;
  std::unique_ptr<Weight> q_proj_;
  std::unique_ptr<Weight> k_proj_;
  std::unique_ptr<Weight> v_proj_;  // Null where the keys' projection serves for both.
  std::unique_ptr<Weight> o_proj_;
  Norm q_norm_;
  Norm k_norm_;
  std::optional<Norm> v_norm_;
};

}  // namespace gemlet
