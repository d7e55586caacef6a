#pragma once

#include "engine/courier.h"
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
  // How one decoding sequence fares.
  struct Verdict {
    const Feed* feed = nullptr;
    int first_row = 0;  // Among the step's logit rows.
    int accepted = 0;
    bool goes_on = true;

    Generation& generation() const { return Generation::of(feed->sequence); }
    int row() const { return first_row + accepted; }  // That from which its last token comes.
  };

  void draft(std::span<Feed> feeds);
  void forward(const StepPlan& plan, int logit_rows);
  void score(const Feed& feed, int first_row);
  std::vector<Verdict> pick_all(StepPlan& plan, int first_row);
  void verify(StepPlan& plan, std::span<Verdict> verdicts);
  std::optional<FinishReason> deliver(Generation& generation, Picked picked);
  void learn(const StepPlan& plan, std::span<const Verdict> verdicts, double seconds);

  Runner& runner_;
  TokenPicker picker_;
  Speculator speculator_;
  Courier courier_;
  size_t last_decodes_ = 0;  // In the last step, if it had no prompts.
};

}  // namespace gemlet
