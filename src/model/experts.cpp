#include "model/experts.h"

#include <cmath>

namespace gemlet {

std::vector<StoredExperts> stored_experts(const Checkpoint& checkpoint) {
  std::vector<StoredExperts> layers;
  for (int i = 0; checkpoint.config.experts > 0 && i < checkpoint.config.layer_count(); ++i) {
    const auto stack = [&](const char* name) {
      return checkpoint.tensor("layers." + std::to_string(i) + ".experts." + name);
    };
    layers.push_back({stack("gate_proj"), stack("up_proj"), stack("down_proj")});
  }
  return layers;
}

Experts::Experts(const WeightLoader& weights, int layer, const ExpertSource& source)
    : config_(weights.config()),
      layer_(layer),
      router_norm_{weights.vector("router.scale", 1 / std::sqrt(static_cast<float>(config_.hidden_size))),
                   config_.rms_epsilon},
      router_(weights.matrix("router.proj")),
      expert_scales_(weights.vector("router.per_expert_scale")),
      input_norm_(weights.norm("pre_feedforward_layernorm_2")),
      pool_(source.pool),
      host_(source.host),
      resident_(pool_ ? nullptr : weights.backend().load_experts(*source.stored)) {}

bool Experts::is_shared(const Pass& pass, RowRange rows) const {
  return host_ && !pass.step.is_reproducible && host_->takes_part(layer_, rows.count);
}

Routing Experts::choose(const Pass& pass, RowRange rows) {
  const std::span<const int32_t> forced = pass.step.forced_experts;
  const int per_row = forced.empty() ? config_.experts_per_token
                                     : static_cast<int>(forced.size()) / config_.layer_count() / pass.x.rows;
  const Routing routing = route(pass, rows, per_row);
  if (!forced.empty()) {
    const size_t first = (static_cast<size_t>(layer_) * pass.x.rows + rows.first) * per_row;
    pass.backend.write(routing.experts, &forced[first], sizeof(int32_t) * rows.count * per_row);
  }
  if (pass.is_tapped()) show_routing(pass, rows, routing);
  if (!pool_) return routing;
  if (is_shared(pass, rows)) {
    host_->fetch(pass.x.slice(rows), routing);
    return routing;
  }

  pool_->request(layer_, read_choices(pass, routing), per_row);
  guess_next_layer(pass, rows, per_row);
  return routing;
}

// The stream changes little from layer to layer, so the next router's view of it now is a fair guess.
void Experts::guess_next_layer(const Pass& pass, RowRange rows, int per_row) {
  if (!next_) return;
  const ScratchScope temporaries(pass.scratch);
  const auto likely = [&] { return read_choices(pass, next_->route(pass, rows, per_row)); };
  const bool next_takes_all_rows = pass.step.logit_rows == pass.x.rows || layer_ + 2 < config_.kv_owner_count();
  if (pass.x.rows == 1 && pass.step.logit_rows == 1 && pool_->takes_guesses()) {
    pool_->guess_next_layer(likely());
  } else if (rows.count > kMaxDecodeRows && next_takes_all_rows && !host_ && pool_->takes_guesses_of_prompts()) {
    pool_->guess_next_layer_of_prompt(likely());
  }
}

Routing Experts::route(const Pass& pass, RowRange rows, int per_row) const {
  const size_t count = static_cast<size_t>(rows.count) * per_row;
  const Routing routing = is_shared(pass, rows) ? host_->routing(rows.count, per_row)
                                                : Routing{pass.scratch.array<int32_t>(count),
                                                          pass.scratch.array<float>(count), rows.count, per_row};
  const ScratchScope temporaries(pass.scratch);
  const Tensor scores = pass.scratch.tensor(rows.count, config_.experts);
  pass.for_each_tile(rows, [&](RowRange tile) {
    pass.project({pass.x.slice(tile), router_norm_}, tile.first, *router_, scores.slice(tile.within(rows)));
  });
  pass.backend.route(scores, expert_scales_, routing);
  return routing;
}

std::span<const int32_t> Experts::read_choices(const Pass& pass, Routing routing) {
  choices_.resize(static_cast<size_t>(routing.rows) * routing.per_row);
  pass.backend.read(choices_.data(), routing.experts, choices_.size() * sizeof(int32_t));
  return choices_;
}

void Experts::mix(const Pass& pass, RowRange rows, Routing routing, Tensor out) const {
  const Mixture mixture{{pass.x.slice(rows), input_norm_}, routing, out};
  if (is_shared(pass, rows)) {
    host_->mix(layer_, mixture, *pool_);
  } else if (pool_) {
    pass.backend.mix_experts(mixture, pool_->slots(), *pool_);
  } else {
    pass.backend.mix_experts(mixture, *resident_);
  }
}

}  // namespace gemlet
