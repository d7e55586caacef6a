#pragma once

#include "model/attention.h"
#include "model/experts.h"

namespace gemlet {

// The same layer serves all five sizes; the config says which of the optional blocks it has.
class DecoderLayer {
 public:
  DecoderLayer(const WeightLoader& weights, int index, const ExpertSource& experts = {});

  // Takes `rows`, which end where the step does, through the layer. Rows before them only leave their keys and values.
  // `per_layer_input` is [rows.count, width], if the model has any.
  void forward(const Pass& pass, RowRange rows, Tensor per_layer_input);

  void borrow_keys(const DecoderLayer& donor) { attention_.borrow_keys(donor.attention_); }

  const Attention& attention() const { return attention_; }
  Experts& experts() { return routed_.value().experts; }

 private:
  // 26B-A4B: experts beside the dense MLP, and a norm on each before they are added.
  struct ExpertBlock {
    Experts experts;
    Norm post_dense_norm;
    Norm post_routed_norm;
  };

  // E2B and E4B: a small input of the layer's own, gated by the stream.
  struct PerLayerBlock {
    std::unique_ptr<Weight> gate;
    std::unique_ptr<Weight> projection;
    Norm post_norm;
  };

  void attend(const Pass& pass, RowRange rows) const;
  void feed_forward(const Pass& pass, RowRange rows);
  void mix_in(const Pass& pass, RowRange rows, Tensor per_layer_input) const;
  Tensor mlp(const Pass& pass, RowRange tile) const;

  // In stages.cpp.
  void show_input(const Pass& pass, RowRange rows) const;
  void show_attention(const Pass& pass, RowRange tile, Tensor branch) const;
  void show_mlp(const Pass& pass, RowRange tile, Tensor gated, Tensor branch) const;
  void show_mixture(const Pass& pass, RowRange tile, Tensor dense, Tensor mixed) const;
  void show_feed_forward(const Pass& pass, RowRange tile, Tensor branch) const;
  void show_mix_in(const Pass& pass, RowRange tile, Tensor branch) const;

  int index_;
  Norm input_norm_;
  Attention attention_;
  Norm post_attention_norm_;
  Norm pre_feedforward_norm_;
  std::unique_ptr<Weight> gate_proj_;
  std::unique_ptr<Weight> up_proj_;
  std::unique_ptr<Weight> down_proj_;
  Norm post_feedforward_norm_;
  std::optional<ExpertBlock> routed_;
  std::optional<PerLayerBlock> per_layer_;
  float layer_scalar_;  // Scales the whole stream at the end of the layer.
};

}  // namespace gemlet
