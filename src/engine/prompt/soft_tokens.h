#pragma once

#include <cstdint>
#include <functional>
#include <memory>
#include <vector>

#include "backend/backend.h"
#include "engine/prompt/prompt_encoder.h"
#include "gemlet/memory.h"
#include "model/tap.h"

namespace gemlet {

// The soft tokens of one run, [slots, hidden], in the host's memory. They hold their own reservation.
using SoftRows = std::shared_ptr<const std::vector<float>>;

// Runs of one prompt for one tower to encode, with the memory that takes. While this lives, the tower is at work.
struct EncoderWork {
  std::vector<size_t> runs;
  std::vector<Reservation> results;  // One for each.
  std::shared_ptr<void> tower;
};

// Runs the towers, and remembers their results by content. All but `needs` is for the thread that has the model's turn.
class SoftTokens {
 public:
  SoftTokens(const MediaModel& media, Backend& backend, const Options& options, MemoryLedger& host,
             MemoryLedger& device);
  ~SoftTokens();

  // What a run's tower takes, its weights included. Both are 0 if the caller brought the soft tokens.
  struct Needs {
    uint64_t least = 0;        // Read layer by layer.
    uint64_t comfortable = 0;  // Kept for the next run.
    const MemoryLedger* ledger = nullptr;
  };
  Needs needs(const MediaRun& run) const;
  uint64_t result_bytes(const MediaRun& run) const;

  // The result, if the caller brought it or, with `from_memory`, if it is remembered; or else null.
  SoftRows recall(const MediaRun& run, bool from_memory);

  // Engages the run's tower for `work`. The caller must then make the result as large as the tower needs.
  Reservation& engage(const MediaRun& run, bool keep, EncoderWork& work);
  bool is_at_work() const;

  struct Hooks {
    std::function<void()> between_ops;                        // May throw to cancel.
    std::function<void(const std::function<void()>&)> aside;  // Runs work that needs no turn.
    Tap* tap = nullptr;                                       // Its stages are in the back end's memory.
  };
  void encode(EncoderWork& work, const EncodedPrompt& text, std::span<SoftRows> results, const Hooks& hooks);

  uint64_t held_bytes(const MemoryLedger& ledger) const;  // By towers and remembered results.
  bool shed();  // Gives back an idle tower, or else all that is remembered. False if there is neither.

 private:
  struct State;
  std::unique_ptr<State> state_;
};

}  // namespace gemlet
