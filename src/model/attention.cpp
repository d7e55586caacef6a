#include "model/attention.h"

#include "base/fail.h"

namespace gemlet {

Attention::Attention(const WeightLoader& weights, int layer)
    : layer_(layer),
      config_(weights.config().layers[layer]),
      heads_(weights.config().heads),
      two_way_(weights.config().two_way),
      q_proj_(weights.matrix("q_proj")),
      o_proj_(weights.matrix("o_proj")),
      q_norm_(weights.norm("q_norm")) {
  if (config_.kv_donor != layer) return;
  k_proj_ = weights.matrix("k_proj");
  k_norm_ = weights.norm("k_norm");
  if (!config_.values_from_keys) v_proj_ = weights.matrix("v_proj");
  if (weights.config().value_norm) v_norm_ = Norm{nullptr, weights.config().rms_epsilon};
  format_.bits = config_.kv_bits;
  if (!two_way_) place_ = KvLayout(weights.config(), weights.backend().traits()).layers()[layer].place;
  if (!joins_keys_and_values(config_)) return;
  if (!v_norm_)
    fail(ErrorKind::model, "layer {} has neither a v_proj nor a norm on its values, as no Gemma has", layer);
  format_.key_weight = k_norm_.weight;
}

void Attention::borrow_keys(const Attention& donor) {
  config_.kv_donor = donor.config_.kv_donor;
  format_ = donor.format_;
  place_ = donor.place_;
}

Tensor Attention::forward(const Pass& pass, const Input& in, int first_row) const {
  const Tensor queries = pass.scratch.tensor(in.x.rows, q_proj_->rows);
  if (owns_keys() && !looks_ahead(pass)) {
    project_and_stage(pass, in, first_row, queries);
  } else {
    pass.project(in, first_row, *q_proj_, queries);
  }
  if (pass.is_tapped()) show_queries(pass, first_row, queries);
  const Tensor attended = pass.scratch.tensor(queries.rows, queries.cols);
  pass.backend.attend(describe(pass), first_row, queries, q_norm_, attended);
  offer(pass.step.tap, {"layers", layer_, "self_attn.attention"}, first_row, attended);
  return pass.project({attended}, first_row, *o_proj_);
}

void Attention::store_keys(const Pass& pass, const Input& in, int first_row) const {
  project_and_stage(pass, in, first_row, std::nullopt);
}

void Attention::commit_keys(const Pass& pass) const {
  if (!two_way_) pass.backend.commit_keys(describe(pass));
}

// The projections go to the back end together, as they share their input.
void Attention::project_and_stage(const Pass& pass, const Input& in, int first_row,
                                  std::optional<Tensor> queries) const {
  const Tensor keys = pass.scratch.tensor(in.x.rows, k_proj_->rows);
  const Tensor values = v_proj_ ? pass.scratch.tensor(in.x.rows, v_proj_->rows) : keys;
  std::array<Projection, 3> projections;
  size_t count = 0;
  if (queries) projections[count++] = {q_proj_.get(), *queries};
  projections[count++] = {k_proj_.get(), keys};
  if (v_proj_) projections[count++] = {v_proj_.get(), values};
  pass.project(in, first_row, std::span(projections).first(count));
  if (pass.is_tapped()) show_keys_and_values(pass, first_row, keys, values);
  pass.backend.stage_keys(describe(pass), first_row, keys, k_norm_, values, v_norm_);
}

AttentionLayer Attention::describe(const Pass& pass) const {
  return {.heads = heads_,
          .kv_heads = config_.kv_heads,
          .head_dim = config_.head_dim,
          .window = config_.window,
          .rope = {config_.rope_base, config_.rotated_pairs},
          .in_flight = pass.in_flight[kv_kind(config_.window)],
          .place = place_,
          .format = format_,
          .blocks = looks_ahead(pass) ? pass.step.blocks : std::span<const RowRange>(),
          .two_way = two_way_};
}

}  // namespace gemlet
