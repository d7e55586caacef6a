// Small runs of every op on made-up inputs, by which a back end is compared with the CPU's plain kernels.
#pragma once

#include <functional>
#include <string>
#include <vector>

#include "backend/backend.h"

namespace gemlet {

class TrialBench;

struct Trial {
  std::string name;  // What it tries, to follow "gets" and to be the name of a file.
  std::function<void(TrialBench&)> run;
  double limit = 1e-4;  // On the relative RMS error of each of its results.
};

// All that does not depend on the format of the weights.
std::vector<Trial> common_trials();

// Lookups, and products of more than kMaxDecodeRows rows; and products of fewer.
Trial long_trial(Encoding encoding);
Trial short_trial(Encoding encoding);

// Short products, for a kernel that rounds their inputs to integers of 16 bits.
Trial integer_trial(Encoding encoding);

// Long products, and the attention of prompts, for kernels that round their inputs and weights to float16.
Trial tiled_trial(Encoding encoding);
Trial tiled_attention_trial(int bits);

bool agrees_with_cpu(Backend& backend, const Trial& trial);

}  // namespace gemlet
