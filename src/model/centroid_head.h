#pragma once

#include <memory>
#include <vector>

#include "backend/backend.h"
#include "checkpoint/assistant.h"

namespace gemlet {

// The head of the E2B and E4B assistants. The vocabulary is sorted into clusters, and only the tokens of those with the
// best centroids get a score: 4,096 of 262,144.
class CentroidHead {
 public:
  CentroidHead(Backend& backend, const AssistantCheckpoint& checkpoint);

  // As Backend::top_k, among the tokens that are scored for the row `y`. `scores` has room for one for each token.
  void top_k(Tensor y, Tensor scores, std::span<Candidate> best);

 private:
  Backend& backend_;
  std::unique_ptr<Weight> centroids_;
  std::unique_ptr<Weight> table_;
  std::vector<int32_t> token_ordering_;

  std::vector<Candidate> chosen_;
  std::vector<int32_t> tokens_;  // [chosen centroids, tokens of a cluster]
  std::vector<float> logits_;    // Of those.
};

}  // namespace gemlet
