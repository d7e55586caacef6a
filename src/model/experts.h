#pragma once

#include "model/host_experts.h"
#include "model/pass.h"
#include "model/weight_loader.h"

namespace gemlet {

// Every layer's experts on disk; empty for a dense model.
std::vector<StoredExperts> stored_experts(const Checkpoint& checkpoint);

// Where a layer's experts come from.
struct ExpertSource {
  const StoredExperts* stored = nullptr;  // Null if it has none.
  ExpertPool* pool = nullptr;             // They are streamed through this; with none, they are loaded.
  HostExperts* host = nullptr;            // If the CPU has some.
};

// The router and the routed experts of one layer.
class Experts {
 public:
  Experts(const WeightLoader& weights, int layer, const ExpertSource& source);

  // Lets this layer guess at the choices of the next, which must stay where it is.
  void set_next(const Experts& next) { next_ = &next; }

  // Chooses experts for `rows`, and starts reading any that are absent.
  Routing choose(const Pass& pass, RowRange rows);

  // The weighted sum of the chosen experts, before its norm.
  void mix(const Pass& pass, RowRange rows, Routing routing, Tensor out) const;

 private:
  bool is_shared(const Pass& pass, RowRange rows) const;  // With the CPU.
  void guess_next_layer(const Pass& pass, RowRange rows, int per_row);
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
  HostExperts* host_;
  std::unique_ptr<Weight> resident_;
  const Experts* next_ = nullptr;
  std::vector<int32_t> choices_;  // The host's copy, for the pool.
};

}  // namespace gemlet
