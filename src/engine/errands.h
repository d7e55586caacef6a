#pragma once

#include <list>
#include <thread>

#include "engine/cache/disk_cache.h"
#include "engine/generation.h"
#include "engine/step_plan.h"
#include "engine/turns.h"

namespace gemlet {

// Runs each errand on a thread of its own. A tower takes turns with the steps, in slices; files need no turn at all.
class Errands {
 public:
  // `disk` is null if prompts are not kept in files. `on_done` is called on an errand's thread as it ends.
  Errands(Runner& runner, Turns& turns, DiskCache* disk, std::function<void()> on_done);
  ~Errands();

  // These are for the thread that has the turn.
  void start(Errand errand);
  std::vector<Errand> take_finished();

 private:
  struct Running {
    explicit Running(Errand given) : errand(std::move(given)) {}

    Errand errand;
    std::atomic<bool> is_done = false;
    std::thread thread{};
  };

  void run(Errand& errand);
  void encode(Errand& errand);

  Runner& runner_;
  Turns& turns_;
  DiskCache* disk_;
  std::function<void()> on_done_;
  std::list<Running> running_;
};

}  // namespace gemlet
