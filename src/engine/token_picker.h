#pragma once

#include "engine/job.h"

namespace gemlet {

// From a row of logits in the back end to a job's next token.
class TokenPicker {
 public:
  TokenPicker(Backend& backend, const Config& config) : backend_(backend), config_(config) {}

  // Appends the token to the job's text.
  Picked pick(Job& job, Tensor logits);

 private:
  std::span<float> read(Tensor logits);
  TokenLogprobs score(std::span<float> logits, int32_t chosen, int top_count) const;

  Backend& backend_;
  const Config& config_;
  std::vector<float> row_;
};

}  // namespace gemlet
