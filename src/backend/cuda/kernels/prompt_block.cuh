// What the kernels for PromptAttentionArgs share: the part of a launch that one block has, and its softmax.
#pragma once

#include "backend/cuda/kernels/attention.cuh"

namespace gemlet::cuda {

// Up to `queries` of one piece and one KV head. It visits only the keys that one of them sees.
class PromptBlock {
 public:
  __device__ PromptBlock(const PromptAttentionArgs& args, int queries)
      : args_(args), piece_(piece_of(args)), group_(args.shape.group()) {
    first_query_ = (piece_.end_block - 1 - blockIdx.x) * queries;  // Those with the most keys start first.
    last_query_ = min(first_query_ + queries, piece_.rows.count * group_) - 1;
    first_key = first_seen(0);
    last_key = last_seen(queries - 1);
  }

  // Queries count from the block's first. Those past its last stand for that one.
  __device__ bool has(int query) const { return first_query_ + query <= last_query_; }
  __device__ int row_of(int query) const { return piece_.rows.first + in_piece(query) / group_; }
  __device__ int col_of(int query) const {
    return (blockIdx.y * group_ + in_piece(query) % group_) * args_.shape.head_dim;
  }
  __device__ float* head_of(const Tensor& tensor, int query) const {
    return cuda::row_of(tensor, row_of(query)) + col_of(query);
  }
  __device__ int first_seen(int query) const { return args_.shape.first_visible(position_of(query)); }
  __device__ int last_seen(int query) const { return piece_.last_visible(position_of(query)); }

  // Likewise, keys past the last stand for that one. Finding one may take a read of the table.
  __device__ const uint8_t* key_at(int position) const {
    const int fresh = min(position, last_key) - piece_.span_position;
    if (fresh < 0) return args_.cache.key(piece_.table, blockIdx.y, min(position, last_key), args_.shape);
    return head_at(args_.in_flight.keys, args_.in_flight.capacity, blockIdx.y, piece_.span_row + fresh, args_.shape);
  }

  __device__ int64_t key_to_value(int position) const {
    const bool is_cached = min(position, last_key) < piece_.span_position;
    return is_cached ? args_.cache.key_to_value() : args_.in_flight.values - args_.in_flight.keys;
  }

  __device__ void write(int row, int col, float2 pair) const {
    *reinterpret_cast<float2*>(cuda::row_of(args_.out, row) + col) = pair;
    if (args_.rounded)
      *reinterpret_cast<uint32_t*>(args_.rounded + int64_t{row} * args_.out.cols + col) = pack_bf16(pair);
  }

  int first_key;
  int last_key;

 private:
  __device__ static const PromptPiece& piece_of(const PromptAttentionArgs& args) {
    int index = 0;
    while (blockIdx.x >= args.pieces[index].end_block) ++index;
    return args.pieces[index];
  }

  __device__ int in_piece(int query) const { return min(first_query_ + query, last_query_); }
  __device__ int position_of(int query) const { return piece_.first_position + in_piece(query) / group_; }

  const PromptAttentionArgs& args_;
  const PromptPiece& piece_;
  int group_;
  int first_query_;
  int last_query_;
};

// A thread's share of the softmax of two queries, over the keys so far. Entry i of its scores, and of each run of its
// sums, is of query i % 4 / 2. The functions are for the whole warp to call.
struct RunningSoftmax {
  // Raises `highest` to cover the scores of more keys, and scales down what was summed under the old one.
  template <int kScores, int kRuns, int kSums>
  __device__ __forceinline__ void cover(const float (&scores)[kScores], float (&sums)[kRuns][kSums]) {
    float most[2] = {highest[0], highest[1]};
#pragma unroll
    for (int i = 0; i < kScores; ++i) most[i % 4 / 2] = fmaxf(most[i % 4 / 2], scores[i]);
    float decay[2];
#pragma unroll
    for (int which = 0; which < 2; ++which) {
      most[which] = warp_max<4>(most[which]);
      decay[which] = __expf(highest[which] - most[which]);
      highest[which] = most[which];
      totals[which] *= decay[which];
    }
    if (__any_sync(kAllLanes, decay[0] != 1 || decay[1] != 1)) {
#pragma unroll
      for (int i = 0; i < kRuns * kSums; ++i) sums[i / kSums][i % kSums] *= decay[i % 4 / 2];
    }
  }

  __device__ float total(int which) const { return warp_sum<4>(totals[which]); }

  float highest[2] = {kNoScore, kNoScore};
  float totals[2] = {};  // Of this thread's weights.
};

}  // namespace gemlet::cuda
