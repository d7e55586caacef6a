#pragma once

#include "engine/drafting/draft_source.h"
#include "engine/memory/ledgers.h"

namespace gemlet {

// Which device a model goes on, and the plan for that one's memory.
class Placement {
 public:
  // `identity` names the model's files. A budget that is too small gives a plan with a refusal.
  Placement(const Checkpoint& checkpoint, Options options, const DraftSource& drafter, std::string identity);

  Backend& backend() const { return *backend_; }
  const MemoryPlan& plan() const { return *plan_; }
  bool has_drafter() const { return has_drafter_; }
  const std::vector<std::string>& notes() const { return notes_; }

  // Books what the plan has as fixed, or throws its refusal.
  Ledgers open_ledgers() const;

 private:
  void make_plan(const Checkpoint& checkpoint, const DraftSource& drafter);

  Options options_;
  std::string identity_;
  std::vector<std::string> notes_;
  std::unique_ptr<Backend> backend_;
  std::unique_ptr<MemoryPlan> plan_;
  bool has_drafter_ = false;
};

}  // namespace gemlet
