#include "backend/vulkan/row_ops.h"

#include <algorithm>

namespace gemlet::vulkan {
namespace {

struct RouteArgs {
  Tensor scores;
  const float* expert_scales;
  Routing out;
};

struct ClusterArgs {
  Tensor scores;
  Tensor logits;
  const int32_t* tokens;
  int32_t chosen;
};

struct ChooseArgs {
  Tensor logits;
  int32_t* ids;
};

}  // namespace

void run_elementwise(Queue& queue, const ElementwiseArgs& args) {
  const int64_t groups = divide_up(int64_t{args.x.rows} * args.x.cols, 256);
  queue.dispatch({"elementwise"}, {static_cast<int>(std::min<int64_t>(groups, kMostGroups))}, args);
}

void route(Queue& queue, Tensor scores, const float* expert_scales, Routing out) {
  for (int first = 0; first < out.rows; first += kMostGroups) {
    const int rows = std::min(out.rows - first, kMostGroups);
    const int skipped = first * out.per_row;
    const Routing part{out.experts + skipped, out.weights + skipped, rows, out.per_row};
    queue.dispatch({"route"}, {rows}, RouteArgs{scores.slice({first, rows}), expert_scales, part});
  }
}

void drop_clusters(Queue& queue, const Clusters& clusters, Tensor logits) {
  queue.dispatch({"drop_clusters"}, {divide_up(clusters.scores.cols, 64), logits.rows},
                 ClusterArgs{clusters.scores, logits, clusters.tokens, clusters.chosen});
}

void choose_tokens(Queue& queue, Tensor logits, int32_t* ids) {
  queue.dispatch({"choose"}, {logits.rows}, ChooseArgs{logits, ids});
}

}  // namespace gemlet::vulkan
