#pragma once

#include "engine/drafting/draft_source.h"
#include "engine/memory/placement.h"
#include "engine/model_watch.h"
#include "engine/prompt/adapter_names.h"

namespace gemlet {

// Everything that is decided before a weight is read: the device, the cache's format, the drafter and the memory plan.
class Setup {
 public:
  // A budget that is too small gives a plan with a refusal.
  Setup(Checkpoint checkpoint, Options options);
  Setup(const Setup&) = delete;
  Setup& operator=(const Setup&) = delete;

  const Checkpoint& checkpoint() const { return checkpoint_; }
  const Options& options() const { return options_; }
  const std::vector<std::string>& notes() const { return notes_; }
  const DraftSource& drafter() const { return drafter_; }
  const AdapterNames& adapters() const { return adapters_; }
  Backend& backend() const { return placement_->backend(); }
  const MemoryPlan& plan() const { return placement_->plan(); }
  const Placement& placement() const { return *placement_; }
  ModelWatch& watch() const { return *watch_; }

  // Throws a usage error, which names a model that would do, if this one only embeds.
  void require_chat_model() const;

 private:
  Checkpoint checkpoint_;
  Options options_;
  std::vector<std::string> notes_;
  DraftSource drafter_;
  std::unique_ptr<Placement> placement_;
  std::unique_ptr<ModelWatch> watch_ = std::make_unique<ModelWatch>();
  AdapterNames adapters_{options_, checkpoint_};
};

}  // namespace gemlet
