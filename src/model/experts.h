#pragma once

#include "model/expert_pool.h"
#include "model/pass.h"
#include "model/weight_loader.h"

namespace gemlet {

// Every layer's experts on disk; empty for a dense model.
std::vector<StoredExperts> stored_experts(const Checkpoint& checkpoint);

// The router and the routed experts of one layer.
class Experts {
 public:
  // With a pool they are streamed through it; with none, `stored` is loaded.
  Experts(const WeightLoader& weights, int layer, const StoredExperts& stored, ExpertPool* pool);

  // Lets this layer guess at the choices of the next, which must stay where it is.
  void set_next(const Experts& next) { next_ = &next; }

  // Chooses experts for `rows`, and starts reading any that are absent.
  Routing choose(const Pass& pass, RowRange rows);

  // The weighted sum of the chosen experts, before its norm.
  void mix(const Pass& pass, RowRange rows, Routing routing, Tensor out) const;

 private:
  Routing route(const Pass& pass, RowRange rows, int per_row) const;
  std::span<const int32_t> read_choices(const Pass& pass, Routing routing);
  void show_routing(const Pass& pass, RowRange rows, Routing routing) const;  // In stages.cpp.

  const Config& config_;
  int layer_;
  Norm router_norm_;
  std::unique_ptr<Weight> router_;
  const float* expert_scales_;
  Norm input_norm_;
  ExpertPool* pool_;
  std::unique_ptr<Weight> resident_;
  const Experts* next_ = nullptr;
  std::vector<int32_t> choices_;  // The host's copy, for the pool.
};

}  // namespace gemlet
