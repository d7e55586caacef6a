// One memory budget for engines that come and go.
#pragma once

#include <memory>
#include <span>

#include "gemlet/inspect.h"
#include "gemlet/memory.h"

namespace gemlet {

// While this lives, every Engine that the process opens draws on it, and is planned as if it had all of it. So a model
// has the same context whenever it is loaded, and it is for the caller to open only such models as `fit_together`.
// There can be one at a time.
class ProcessBudget {
 public:
  // Takes `memory` and `reserved_memory`, which the engines' own options must repeat. A GPU's budget is settled by the
  // first plan for it.
  explicit ProcessBudget(const Options& options);
  ProcessBudget(const ProcessBudget&) = delete;
  ProcessBudget& operator=(const ProcessBudget&) = delete;
  ~ProcessBudget();

  // The ledger of the host's memory, which outlasts each engine. Inspect the models first, as a GPU needs some of it.
  std::shared_ptr<MemoryLedger> memory() const;
};

// Whether each of these models could fill its context while all the others are loaded.
inline bool fit_together(std::span<const ModelReport* const> models) {
  uint64_t loaded_bytes = 0;
  for (const ModelReport* model : models) loaded_bytes += model->loaded_bytes;
  for (const ModelReport* model : models) {
    // The plan for a GPU does not cover the host's memory, in which it keeps the weights that it has no room for.
    const bool spans_devices =
        model->device != models[0]->device || model->cpu_layers > 0 || (model->device != "cpu" && model->expert_slots);
    if (spans_devices && models.size() > 1) return false;
    if (model->peak_bytes + (loaded_bytes - model->loaded_bytes) > model->budget_bytes) return false;
  }
  return true;
}

}  // namespace gemlet
