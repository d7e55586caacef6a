#pragma once

#include <exception>

#include "engine/sequence.h"
#include "gemlet/event.h"

namespace gemlet {

// Slow work for one sequence, on another thread. The sequence is that thread's until it comes back.
struct Errand {
  enum class Kind {
    encode,  // Soft tokens for its next chunk.
    load,    // The best of its stored prompts, into `loaded`.
    save,    // Its cache, to a file.
  };

  Kind kind;
  Sequence* sequence;
  EncoderWork encoding{};
  KvCache loaded{};
  bool is_loaded = false;
  std::exception_ptr error{};
};

struct Ending {
  Sequence* sequence = nullptr;
  FinishReason reason = FinishReason::cancelled;
  std::exception_ptr error{};
};

// What is to happen next. All the memory for it is reserved.
struct StepPlan {
  std::vector<BlockCopy> copies;
  std::vector<Feed> prompts;  // Those that are being scored come last.
  std::vector<Feed> decodes;  // Each has a row for its last token, and one for each draft that it may have.
  std::vector<Errand> errands;
  std::vector<Ending> endings;      // Of sequences that need no step, or cannot have one.
  bool is_short_of_memory = false;  // Some sequence waits for memory that the scheduler has no say over.

  bool has_step() const { return !prompts.empty() || !decodes.empty(); }
};

}  // namespace gemlet
