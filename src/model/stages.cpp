// What each block of the decoder shows to a tap, under the names of transformers' modules. Nothing here runs without
// one. docs/tracing.md lists the stages, and trace/stage_order.cpp puts them in order.
#include "model/decoder.h"
#include "model/probe.h"

namespace gemlet {

void Decoder::show_embeddings(const Pass& pass) const {
  const Probe probe(pass, 0);
  probe.show_unscaled_rows("embed_tokens.unscaled", *embeddings_);
  probe.show("embed_tokens", pass.x);
}

void Decoder::show_final_norm(const Pass& pass) const {
  Probe(pass, pass.x.rows - final_rows_.rows).show_normed("norm", final_rows_, final_norm_);
}

void PerLayerInputs::show_projection(const Pass& pass, RowRange tile, Tensor projected) const {
  const Probe probe(pass, tile.first);
  probe.show("per_layer_model_projection", projected);
  probe.show_normed("per_layer_projection_norm", projected, projection_norm_, width_);
}

void DecoderLayer::show_input(const Pass& pass, RowRange rows) const {
  Probe(pass, rows.first, index_).show_normed("input_layernorm", pass.x.slice(rows), input_norm_);
}

void Attention::show_keys_and_values(const Pass& pass, int first_row, Tensor keys, Tensor values) const {
  const Probe probe(pass, first_row, layer_);
  probe.show("self_attn.k_proj", keys);
  probe.show_normed("self_attn.k_norm", keys, k_norm_, config_.head_dim);
  probe.show_turned("self_attn.k_rope", keys, k_norm_, config_);
  if (v_proj_) probe.show("self_attn.v_proj", values);
  if (v_norm_) probe.show_normed("self_attn.v_norm", values, *v_norm_, config_.head_dim);
}

void Attention::show_queries(const Pass& pass, int first_row, Tensor queries) const {
  const Probe probe(pass, first_row, layer_);
  probe.show("self_attn.q_proj", queries);
  probe.show_normed("self_attn.q_norm", queries, q_norm_, config_.head_dim);
  probe.show_turned("self_attn.q_rope", queries, q_norm_, config_);
}

void DecoderLayer::show_attention(const Pass& pass, RowRange tile, Tensor branch) const {
  const Probe probe(pass, tile.first, index_);
  probe.show("self_attn.o_proj", branch);
  probe.show("self_attn", branch);
  probe.show_normed("post_attention_layernorm", branch, post_attention_norm_);
}

void DecoderLayer::show_mlp(const Pass& pass, RowRange tile, Tensor gated, Tensor branch) const {
  const Probe probe(pass, tile.first, index_);
  const Input in{pass.x.slice(tile), pre_feedforward_norm_};
  probe.show_normed("pre_feedforward_layernorm", in.x, pre_feedforward_norm_);
  probe.show_product("mlp.gate_proj", in, *gate_proj_);
  probe.show_gelu_of_product("mlp.act_fn", in, *gate_proj_);
  probe.show_product("mlp.up_proj", in, *up_proj_);
  probe.show("mlp.gated", gated);
  probe.show("mlp.down_proj", branch);
  probe.show("mlp", branch);
}

void Experts::show_routing(const Pass& pass, RowRange rows, Routing routing) const {
  const Probe probe(pass, rows.first, layer_);
  const Tensor x = pass.x.slice(rows);
  probe.show_normed("router.norm", x, {nullptr, config_.rms_epsilon});
  pass.for_each_tile(rows, [&](RowRange tile) {
    Probe(pass, tile.first, layer_).show_product("router.proj", {pass.x.slice(tile), router_norm_}, *router_);
  });
  probe.show_integers("router.top_k_index", routing.experts, routing.rows, routing.per_row);
  probe.show("router.top_k_weights", {routing.weights, routing.rows, routing.per_row, routing.per_row});
  probe.show_normed("pre_feedforward_layernorm_2", x, input_norm_);
}

void DecoderLayer::show_mixture(const Pass& pass, RowRange tile, Tensor dense, Tensor mixed) const {
  const Probe probe(pass, tile.first, index_);
  probe.show("post_feedforward_layernorm_1", dense);
  probe.show("experts", mixed);
  probe.show_normed("post_feedforward_layernorm_2", mixed, routed_->post_routed_norm);
}

void DecoderLayer::show_feed_forward(const Pass& pass, RowRange tile, Tensor branch) const {
  Probe(pass, tile.first, index_).show_normed("post_feedforward_layernorm", branch, post_feedforward_norm_);
}

void DecoderLayer::show_mix_in(const Pass& pass, RowRange tile, Tensor branch) const {
  const Probe probe(pass, tile.first, index_);
  probe.show_product("per_layer_input_gate", {pass.x.slice(tile)}, *per_layer_->gate);
  probe.show("per_layer_projection", branch);
  probe.show_normed("post_per_layer_input_norm", branch, per_layer_->post_norm);
}

}  // namespace gemlet
