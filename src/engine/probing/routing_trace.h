#pragma once

#include <filesystem>
#include <vector>

#include "backend/tensor.h"
#include "checkpoint/config.h"

namespace gemlet {

// The experts that a trained router chose for a prompt and its answer. Random weights route almost uniformly, so a
// benchmark of the expert cache replays one of these. docs/benchmarks.md gives the format.
class RoutingTrace {
 public:
  RoutingTrace(const std::filesystem::path& path, const Config& config);

  int prompt_tokens() const { return prompt_tokens_; }
  int tokens() const { return tokens_; }

  // [layers, positions.count, experts per token], as Step takes them.
  std::vector<int32_t> choices(RowRange positions) const;

 private:
  int layers_;
  int prompt_tokens_ = 0;
  int tokens_ = 0;
  int per_token_ = 0;
  std::vector<int32_t> choices_;  // [layers, tokens, per_token]
};

}  // namespace gemlet
