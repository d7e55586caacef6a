#pragma once

#include "engine/errands.h"
#include "engine/executor.h"
#include "engine/scheduler.h"
#include "engine/worker.h"

namespace gemlet {

// What a request's thread hands its generation to.
class Loop {
 public:
  virtual ~Loop() = default;

  // The generation must live until its mailbox has given Finished.
  virtual void submit(Generation& generation) = 0;

  // After a generation was withdrawn, or its backlog has shrunk.
  virtual void wake() = 0;
};

// The thread that runs the model for all requests: it plans a step, executes it, and delivers what came of it. It never
// calls a request's own code, and waits for no file, so no request can hold up another.
class EngineLoop final : public Loop {
 public:
  // `disk` may be null. `turn_marker` is the token that opens a turn of a chat, if there is one.
  EngineLoop(const Setup& setup, const Ledgers& ledgers, Runner& runner, Turns& turns, DiskCache* disk,
             std::optional<int32_t> turn_marker);

  void submit(Generation& generation) override;
  void wake() override { worker_.wake(); }

 private:
  Worker::Next step() noexcept;
  void take_in();
  void finish(const Ending& ending);
  void fail_all();

  const Setup& setup_;
  Runner& runner_;
  Turns& turns_;
  Scheduler scheduler_;
  Executor executor_;
  std::vector<Generation*> generations_;

  std::mutex arrivals_mutex_;
  std::vector<Generation*> arrivals_;

  Errands errands_;  // None is left once every generation has finished.
  Worker worker_;
  std::array<std::shared_ptr<void>, 2> watches_;  // Of the ledgers, for when others wait for memory.
};

}  // namespace gemlet
