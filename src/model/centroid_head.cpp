#include "model/centroid_head.h"

#include <algorithm>

#include "backend/select_top.h"

namespace gemlet {

CentroidHead::CentroidHead(Backend& backend, const AssistantCheckpoint& checkpoint)
    : backend_(backend),
      centroids_(backend.load_matrix(checkpoint.model.tensor("centroids"))),
      table_(backend.load_matrix(checkpoint.model.tensor("embed_tokens"))),
      token_ordering_(checkpoint.token_ordering),
      chosen_(checkpoint.chosen_centroids),
      tokens_(token_ordering_.size() / centroids_->rows * chosen_.size()),
      logits_(tokens_.size()) {}

void CentroidHead::top_k(Tensor y, Tensor scores, std::span<Candidate> best) {
  const Tensor centroid_scores = scores.columns(0, centroids_->rows);
  backend_.project({y}, *centroids_, centroid_scores);
  backend_.top_k(centroid_scores, chosen_);
  const size_t cluster_size = tokens_.size() / chosen_.size();
  for (size_t i = 0; i < chosen_.size(); ++i) {
    std::copy_n(&token_ordering_[chosen_[i].id * cluster_size], cluster_size, &tokens_[i * cluster_size]);
  }
  backend_.project_some(y, *table_, tokens_, scores, logits_);
  select_top(logits_, best);
  for (Candidate& candidate : best) candidate.id = tokens_[candidate.id];
}

}  // namespace gemlet
