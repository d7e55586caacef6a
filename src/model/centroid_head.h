#pragma once

#include <memory>
#include <vector>

#include "backend/backend.h"
#include "checkpoint/assistant.h"
#include "os/pages.h"

namespace gemlet {

// The head of the E2B and E4B assistants. The vocabulary is sorted into clusters, and only the tokens of those with the
// best centroids get a score: 4,096 of 262,144.
// Their rows are scattered over the table. The host picks them out; a GPU is quicker to multiply them all.
class CentroidHead {
 public:
  CentroidHead(Backend& backend, const AssistantCheckpoint& checkpoint);

  // As Backend::top_k, among the tokens that are scored for the row `y`. `scores` has room for one for each token.
  void top_k(Tensor y, Tensor scores, std::span<Candidate> best);

 private:
  int32_t token_at(size_t index) const;  // In `logits_`.
  void score_on_host(Tensor y);
  void score_on_device(Tensor y, Tensor scores);

  Backend& backend_;
  std::unique_ptr<Weight> centroids_;
  std::vector<int32_t> token_ordering_;
  std::vector<MappedRange> mappings_;
  Matrix table_;  // One of these two.
  std::unique_ptr<Weight> whole_head_;

  std::vector<Candidate> chosen_;
  std::vector<float> logits_;  // [chosen centroids, tokens of a cluster]
  std::vector<float> y_;
  std::vector<float> row_;  // Of the table, or of all scores.
};

}  // namespace gemlet
