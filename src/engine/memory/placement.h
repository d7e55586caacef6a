#pragma once

#include "engine/drafting/draft_source.h"
#include "engine/memory/ledgers.h"

namespace gemlet {

// Which device a model goes on, what of it a GPU leaves to the CPU, and the plan for the device's memory.
class Placement {
 public:
  // `identity` names the model's files. A budget that is too small gives a plan with a refusal.
  Placement(const Checkpoint& checkpoint, Options options, const DraftSource& drafter, std::string identity);

  Backend& backend() const { return split_ ? *split_ : *backend_; }
  Backend* cpu() const { return cpu_.get(); }           // Null unless it helps a GPU.
  SplitBackend* split() const { return split_.get(); }  // Null unless that is the back end.
  const MemoryPlan& plan() const { return *plan_; }
  bool has_drafter() const { return has_drafter_; }
  const std::vector<std::string>& notes() const { return notes_; }

  // Books what the plan has as fixed, or throws its refusal.
  Ledgers open_ledgers() const;

 private:
  void make_plan(const Checkpoint& checkpoint, const DraftSource& drafter);
  MemoryPlan plan_on(const Backend& backend, const Checkpoint& checkpoint) const;
  std::string why_cpu_is_better(const Checkpoint& checkpoint) const;
  void call_in_cpu(const Config& config);

  Options options_;
  std::string identity_;
  std::vector<std::string> notes_;
  std::unique_ptr<Backend> backend_;
  std::unique_ptr<Backend> cpu_;
  std::unique_ptr<SplitBackend> split_;  // The two together, if the CPU has layers.
  std::unique_ptr<MemoryPlan> plan_;
  bool has_drafter_ = false;
};

}  // namespace gemlet
