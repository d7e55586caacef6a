#pragma once

#include <cstdint>
#include <functional>
#include <memory>
#include <vector>

#include "backend/backend.h"
#include "engine/prompt/prompt_encoder.h"
#include "model/tap.h"

namespace gemlet {

// Runs the towers, and remembers their results by content. For one thread at a time. Bytes are those of the back end's
// memory.
class SoftTokens {
 public:
  SoftTokens(const MediaModel& media, Backend& backend, const Options& options);
  ~SoftTokens();

  // What `get` needs beyond `held_bytes`. Both are 0 if the result is remembered.
  struct Needs {
    uint64_t least = 0;        // With the tower read layer by layer.
    uint64_t comfortable = 0;  // With the tower kept.
  };
  Needs needs(const MediaRun& run) const;

  // [run.slots.count, hidden]. `between_layers` may throw to cancel. With a tap, the tower always runs, and
  // its stages are in the back end's memory.
  std::shared_ptr<const std::vector<float>> get(const MediaRun& run, bool keep_tower,
                                                const std::function<void()>& between_layers, Tap* tap);

  uint64_t held_bytes() const;  // Of idle towers and remembered results.
  void shed();                  // Gives all of that back.

 private:
  struct State;
  std::unique_ptr<State> state_;
};

}  // namespace gemlet
