#pragma once

#include <atomic>
#include <exception>
#include <variant>

#include "engine/meter.h"
#include "engine/sampling/sampler.h"

namespace gemlet {

// One request, as tokens. Its thread fills in the first part; after that only the batch uses it, until it is Finished.
struct Job {
  EncodedPrompt text;  // The prompt, and then the answer so far.
  int prompt_tokens = 0;
  int limit = 0;  // Tokens of answer.
  Sampler sampler;
  Guide guide;
  TokenIds stop_ids;
  std::optional<int> top_logprobs;
  StopCheck should_stop;
  bool scores_all = false;              // The prompt's tokens and the stop token too.
  std::atomic<bool> withdrawn = false;  // Its thread wants no more.

  Sequence* sequence = nullptr;  // While it runs.
  std::vector<int> waypoints;    // Lengths at which the prompt is to be saved, the next one last.
  std::optional<Meter> meter;
  int cached_tokens = 0;
  int scored_rows = 0;  // Positions of the prompt whose next token has been scored.
  int drafted = 0;
  int accepted = 0;

  int length() const { return static_cast<int>(text.ids.size()); }
  int generated() const { return length() - prompt_tokens; }
  bool is_scoring() const { return scores_all && scored_rows < prompt_tokens - 1; }
  bool is_stopped() const { return withdrawn || (should_stop && should_stop()); }

  // The last token is always left for a decode step, so that its logits have the same bits however the rest was read.
  int unread() const { return length() - 1 - sequence->length(); }
};

struct Picked {
  int32_t id = 0;
  bool is_stop = false;
  std::optional<TokenLogprobs> logprobs;  // Without their bytes.
};

// The next tokens of the prompt, without their bytes.
using PromptScores = std::vector<TokenLogprobs>;

struct Finished {
  FinishReason reason = FinishReason::stop;
  Stats stats;
  std::exception_ptr error;
};

// What the batch tells a job's thread. A string is a warning.
using Output = std::variant<Progress, std::string, PromptScores, Picked, Finished>;

}  // namespace gemlet
