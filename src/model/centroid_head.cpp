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
  const auto map = [&](const StoredTensor::Plane& plane) -> const uint8_t* {
    if (plane.row_bytes == 0) return nullptr;
    return mappings_.emplace_back(*plane.extent.file, plane.extent.offset, plane.row_bytes * table.rows).data();
  };
  const auto planes = table.planes();
  table_ = {table.format, table.rows, table.cols, map(planes[0]), map(planes[1]), map(planes[2])};
}

void CentroidHead::top_k(Tensor y, Tensor scores, std::span<Candidate> best) {
  scores = scores.columns(0, centroids_->rows);
  backend_.project({y}, *centroids_, scores);
  backend_.top_k(scores, chosen_);
  backend_.read(y_.data(), y.data, y_.size() * sizeof(float));

  const size_t cluster_size = logits_.size() / chosen_.size();
  const auto token = [&](size_t i) {
    return token_ordering_[chosen_[i / cluster_size].id * cluster_size + i % cluster_size];
  };
  for (size_t i = 0; i < logits_.size(); ++i) {
    dequantize_row(table_, token(i), row_.data());
    logits_[i] = dot(row_, y_);
  }
  select_top(logits_, best);
  for (Candidate& candidate : best) candidate.id = token(candidate.id);
}

}  // namespace gemlet
