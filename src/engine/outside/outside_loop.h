#pragma once

#include <list>

#include "engine/loop.h"
#include "engine/outside/outside_model.h"

namespace gemlet {

// Runs requests on an outside decoder. That holds one sequence, so they go one after another, in the order they came.
// One whose reader falls behind gives up its place, and later reads again what the next has overwritten.
class OutsideLoop final : public Loop {
 public:
  OutsideLoop(const Setup& setup, OutsideModel& model, Turns& turns);

  void submit(Generation& generation) override;
  void wake() override { worker_.wake(); }

 private:
  struct Entry {
    Generation* generation = nullptr;
    double prompt_seconds = 0;  // Up to its first token.
    double answer_seconds = 0;
  };

  Worker::Next step() noexcept;
  std::optional<FinishReason> advance(Generation& generation);
  void score(Generation& generation, RowRange positions);
  std::optional<FinishReason> pick(Generation& generation);
  void finish(std::list<Entry>::iterator entry, FinishReason reason, std::exception_ptr error = nullptr);

  OutsideModel& model_;
  Turns& turns_;
  TokenPicker picker_;
  std::list<Entry> queue_;

  std::mutex arrivals_mutex_;
  std::list<Entry> arrivals_;

  Worker worker_;
};

}  // namespace gemlet
