#pragma once

#include "server/model_pool.h"

namespace gemlet::server {

// One request's use of a model. The model is loaded only once it is needed, so a request that is refused as it is read
// loads nothing, and one that has to wait does so without its JSON. It then stays loaded for as long as this lives.
class ModelLease {
 public:
  ModelLease(ModelPool& pool, Purpose purpose, MemoryAccount account, StopCheck should_stop);
  ModelLease(const ModelLease&) = delete;
  ModelLease& operator=(const ModelLease&) = delete;
  ~ModelLease();

  // Always the same object, which stands for the model that was chosen last. Its functions acquire that.
  const Model& model() const { return model_; }

  void choose(std::string_view name);  // Before `acquire`. See Catalog::choose.
  const Model& acquire();

  // Waits until all other models have left the memory. Returns false at once if there are none.
  bool acquire_alone();

  void keep_alive_for(Duration time) { keep_alive_ = time; }

 private:
  template <class Function>
  void forward(Function Model::*function);

  ModelPool& pool_;
  Purpose purpose_;
  StopCheck should_stop_;
  ModelPool::Claim claim_;
  std::optional<Duration> keep_alive_;
  Model model_;
};

}  // namespace gemlet::server
