#pragma once

#include <functional>
#include <optional>
#include <span>
#include <vector>

#include "gemlet/engine.h"

namespace gemlet {

// A text is scored in windows. Each is read from an empty cache, after the same prompt, which is not scored.
struct Evaluation {
  Prompt prompt;
  TokenIds text;
  int window = 1024;  // The most tokens of text in one; fewer if the context is shorter.

  // The second is optional. Only one engine exists at a time, so each may be called again and again.
  std::function<Engine()> open_model;
  std::function<Engine()> open_reference;

  std::function<void(int64_t done, int64_t total)> on_progress;  // In tokens, counted once for each engine.
  StopCheck should_stop;
};

struct TextScores {
  TokenIds prompt_ids;
  int tokens = 0;
  int windows = 0;
  double perplexity = 0;

  struct Comparison {
    double reference_perplexity = 0;
    double kl = 0;  // Of the model from the reference, in nats: the mean over tokens.
    double kl_max = 0;
    double top1_agreement = 0;  // 0 to 1.
  };
  std::optional<Comparison> comparison;
};

TextScores evaluate(const Evaluation& evaluation);

}  // namespace gemlet
