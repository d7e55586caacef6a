#pragma once

#include "engine/sampling/token_picker.h"
#include "engine/step_plan.h"

namespace gemlet {

// Runs the step of a plan, whose sequences are Generations: it drafts, runs the model, picks tokens and posts them.
class Executor {
 public:
  Executor(const Setup& setup, Runner& runner);

  int draft_depth() const { return speculator_.depth(); }

  // Advances the plan's sequences, and adds those that have ended, well or badly, to its endings.
  void run(StepPlan& plan);

 private:
  // How one decoding sequence fared.
  struct Verdict {
    int row = 0;  // The logit row from which its last token came.
    bool goes_on = false;
  };

  void draft(Feed& feed);
  void forward(const StepPlan& plan, int logit_rows);
  void score(const Feed& feed, int first_row);
  std::vector<Verdict> pick_all(StepPlan& plan, int first_row, DraftRound& round);
  std::optional<FinishReason> verify(const Feed& feed, int row, int& accepted);
  std::optional<FinishReason> pick(Generation& generation, int row);
  void learn(const StepPlan& plan, const DraftRound& round, std::span<const Verdict> verdicts);

  Runner& runner_;
  TokenPicker picker_;
  Speculator speculator_;
  size_t last_decodes_ = 0;  // In the last step, if it had no prompts.
};

}  // namespace gemlet
