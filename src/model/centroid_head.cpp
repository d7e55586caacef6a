#include "model/centroid_head.h"

#include <array>
#include <numeric>

#include "backend/select_top.h"
#include "base/dequantize.h"

namespace gemlet {
namespace {

// Several sums at once, so that the loop vectorises. Every hidden size is a multiple of their number.
float dot(std::span<const float> a, std::span<const float> b) {
  std::array<float, 8> sums{};
  for (size_t first = 0; first < a.size(); first += sums.size()) {
    for (size_t i = 0; i < sums.size(); ++i) sums[i] += a[first + i] * b[first + i];
  }
  return std::accumulate(sums.begin(), sums.end(), 0.0F);
}

}  // namespace

CentroidHead::CentroidHead(Backend& backend, const AssistantCheckpoint& checkpoint)
    : backend_(backend),
      centroids_(backend.load_matrix(checkpoint.model.tensor("centroids"))),
      token_ordering_(checkpoint.token_ordering),
      chosen_(checkpoint.chosen_centroids),
      logits_(token_ordering_.size() / centroids_->rows * chosen_.size()),
      y_(centroids_->cols),
      row_(centroids_->cols) {
  const StoredTensor& table = checkpoint.model.tensor("embed_tokens");
  if (backend.traits().free_device_bytes) {
    whole_head_ = backend.load_matrix(table);
    row_.resize(table.rows);
    return;
  }
  const auto map = [&](const StoredTensor::Plane& plane) -> const uint8_t* {
    if (plane.row_bytes == 0) return nullptr;
    return mappings_.emplace_back(*plane.extent.file, plane.extent.offset, plane.row_bytes * table.rows).data();
  };
  const auto planes = table.planes();
  table_ = table.at(map(planes[0]), map(planes[1]), map(planes[2]));
}

void CentroidHead::top_k(Tensor y, Tensor scores, std::span<Candidate> best) {
  const Tensor centroid_scores = scores.columns(0, centroids_->rows);
  backend_.project({y}, *centroids_, centroid_scores);
  backend_.top_k(centroid_scores, chosen_);
  whole_head_ ? score_on_device(y, scores) : score_on_host(y);
  select_top(logits_, best);
  for (Candidate& candidate : best) candidate.id = token_at(candidate.id);
}

int32_t CentroidHead::token_at(size_t index) const {
  const size_t cluster_size = logits_.size() / chosen_.size();
  return token_ordering_[chosen_[index / cluster_size].id * cluster_size + index % cluster_size];
}

void CentroidHead::score_on_host(Tensor y) {
  backend_.read(y_.data(), y.data, y_.size() * sizeof(float));
  for (size_t i = 0; i < logits_.size(); ++i) {
    dequantize_row(table_, token_at(i), row_.data());
    logits_[i] = dot(row_, y_);
  }
}

void CentroidHead::score_on_device(Tensor y, Tensor scores) {
  backend_.project({y}, *whole_head_, scores);
  backend_.read(row_.data(), scores.data, row_.size() * sizeof(float));
  for (size_t i = 0; i < logits_.size(); ++i) logits_[i] = row_[token_at(i)];
}

}  // namespace gemlet
