#include "model/decoder_layer.h"

namespace gemlet {

DecoderLayer::DecoderLayer(const WeightLoader& weights, int index, const ExpertSource& experts)
    : index_(index),
      input_norm_(weights.norm("input_layernorm")),
      attention_(weights.under("self_attn"), index),
      post_attention_norm_(weights.norm("post_attention_layernorm")),
      pre_feedforward_norm_(weights.norm("pre_feedforward_layernorm")),
      gate_proj_(weights.matrix("mlp.gate_proj")),
      up_proj_(weights.matrix("mlp.up_proj")),
      down_proj_(weights.matrix("mlp.down_proj")),
      post_feedforward_norm_(weights.norm("post_feedforward_layernorm")),
      layer_scalar_(weights.scalar("layer_scalar")) {
  if (experts.stored) {
    routed_.emplace(ExpertBlock{Experts(weights, index, experts), weights.norm("post_feedforward_layernorm_1"),
                                weights.norm("post_feedforward_layernorm_2")});
  }
  if (weights.config().per_layer_width > 0) {
    const std::string module = weights.config().per_layer_block_module();
    per_layer_ = {weights.matrix(module + "per_layer_input_gate"), weights.matrix(module + "per_layer_projection"),
                  weights.norm(module + "post_per_layer_input_norm")};
  }
}

void DecoderLayer::forward(const Pass& pass, RowRange rows, Tensor per_layer_input) {
  attend(pass, rows);
  if (rows.count == 0) return;
  feed_forward(pass, rows);
  if (per_layer_) mix_in(pass, rows, per_layer_input);
}

void DecoderLayer::attend(const Pass& pass, RowRange rows) const {
  if (pass.is_tapped()) show_input(pass, rows);
  if (attention_.owns_keys()) {
    pass.for_each_tile({0, attention_.looks_ahead(pass) ? rows.end() : rows.first}, [&](RowRange tile) {
      attention_.store_keys(pass, {pass.x.slice(tile), input_norm_}, tile.first);
    });
  }
  pass.for_each_tile(rows, [&](RowRange tile) {
    const Tensor x = pass.x.slice(tile);
    const Tensor branch = attention_.forward(pass, {x, input_norm_}, tile.first);
    if (pass.is_tapped()) show_attention(pass, tile, branch);
    pass.backend.add_normed(x, branch, post_attention_norm_, 1);
  });
  offer(pass.step.tap, {"layers", index_, "attention_residual"}, rows.first, pass.x.slice(rows));
}

void DecoderLayer::feed_forward(const Pass& pass, RowRange rows) {
  // Experts take all the rows at once, so that each is read once. Routing comes first and mixing as late as it can, so
  // that the drive fetches absent experts while the dense MLP runs.
  const ScratchScope temporaries(pass.scratch);
  const Routing routing = routed_ ? routed_->experts.choose(pass, rows) : Routing{};
  const Tensor mixed = pass.scratch.tensor(routing.rows, pass.x.cols);

  pass.for_each_tile(rows, [&](RowRange tile) {
    const Tensor branch = mlp(pass, tile);
    if (routed_) {
      if (tile.first == rows.first) routed_->experts.mix(pass, rows, routing, mixed);
      pass.backend.normalize(branch, routed_->post_dense_norm);
      if (pass.is_tapped()) show_mixture(pass, tile, branch, mixed.slice(tile.within(rows)));
      pass.backend.add_normed(branch, mixed.slice(tile.within(rows)), routed_->post_routed_norm, 1);
    }
    if (pass.is_tapped()) show_feed_forward(pass, tile, branch);
    pass.backend.add_normed(pass.x.slice(tile), branch, post_feedforward_norm_, per_layer_ ? 1 : layer_scalar_);
  });
}

Tensor DecoderLayer::mlp(const Pass& pass, RowRange tile) const {
  const Tensor gated = pass.scratch.tensor(tile.count, gate_proj_->rows);
  pass.project_gated({pass.x.slice(tile), pre_feedforward_norm_}, tile.first, *gate_proj_, *up_proj_, gated);
  const Tensor branch = pass.project({gated}, tile.first, *down_proj_);
  if (pass.is_tapped()) show_mlp(pass, tile, gated, branch);
  return branch;
}

void DecoderLayer::mix_in(const Pass& pass, RowRange rows, Tensor per_layer_input) const {
  pass.for_each_tile(rows, [&](RowRange tile) {
    const Tensor x = pass.x.slice(tile);
    const Tensor gated = pass.scratch.tensor(tile.count, per_layer_input.cols);
    pass.project_gated({x}, tile.first, *per_layer_->gate, per_layer_input.slice(tile.within(rows)), gated);
    const Tensor branch = pass.project({gated}, tile.first, *per_layer_->projection);
    if (pass.is_tapped()) show_mix_in(pass, tile, branch);
    pass.backend.add_normed(x, branch, per_layer_->post_norm, layer_scalar_);
  });
}

}  // namespace gemlet
