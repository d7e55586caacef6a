#include "backend/cuda/kernels/attention.cuh"
#include "backend/cuda/kernels/key_splits.h"

namespace gemlet::cuda {
namespace {

// A block has few warps and registers, to leave room for the next product.
constexpr int kMostMergingWarps = 8;
constexpr int kMergedAtOnce = 4;

// Weighted values, relative to the highest score among them. Made from nothing, it changes no bit of a sum.
struct PartialSum {
  float values[4] = {};
  float highest = kNoScore;
  float weight = 0;

  __device__ void add(const PartialSum (&others)[kMergedAtOnce]) {
    float top = highest;
#pragma unroll
    for (const PartialSum& other : others) top = fmaxf(top, other.highest);
    const float decay = __expf(highest - top);
    *this = {{values[0] * decay, values[1] * decay, values[2] * decay, values[3] * decay}, top, weight * decay};
#pragma unroll
    for (const PartialSum& other : others) {
      const float factor = __expf(other.highest - top);
#pragma unroll
      for (int i = 0; i < 4; ++i) values[i] = fmaf(other.values[i], factor, values[i]);
      weight = fmaf(other.weight, factor, weight);
    }
  }
};

// A lane takes four columns, and the warps take the splits in turn. Quantised values are then mixed back.
template <bool kQuantised>
__global__ void __launch_bounds__(kMostMergingWarps* kWarp, 5)
    merge_splits(const __grid_constant__ StepAttentionArgs args) {
  admit_successor();
  const int head_dim = args.shape.head_dim;
  const int warps = blockDim.x / kWarp;
  const int row = blockIdx.y;
  const int splits = args.bunches ? args.most_splits + (args.rows[row].shared_keys > 0 ? args.shared_splits : 0)
                                  : KeySplits(args.shape, args.rows[row].position, args.most_splits).count();
  const int wanted = blockIdx.x * kMergedCols + 4 * lane_index();
  const int head = min(wanted, args.out.cols - 1) / head_dim;
  const int place = wanted % head_dim;
  const int col = head * head_dim + args.shape.value_col(place);
  const float* first_partial = args.partial_sums(row, head, 0);
  await_predecessors();

  PartialSum sum;
#pragma unroll 1
  for (int first = warp_index(); first < splits; first += kMergedAtOnce * warps) {
    PartialSum parts[kMergedAtOnce];
#pragma unroll
    for (int i = 0; i < kMergedAtOnce; ++i) {
      const int split = first + i * warps;
      if (split >= splits) continue;
      const float* partial = first_partial + split * (head_dim + 4);
      const float4 values = four_at(partial, place / 4);
      const float4 tail = four_at(partial, head_dim / 4);
      parts[i] = {{values.x, values.y, values.z, values.w}, tail.x, tail.y};
    }
    sum.add(parts);
  }

  __shared__ Words<sizeof(PartialSum) / 4> by_warp[kMostMergingWarps][kWarp];
  memcpy(&by_warp[warp_index()][lane_index()], &sum, sizeof sum);
  __syncthreads();
  if (warp_index() > 0) return;
#pragma unroll 1
  for (int first = 1; first < warps; first += kMergedAtOnce) {
    PartialSum parts[kMergedAtOnce];
#pragma unroll
    for (int i = 0; i < kMergedAtOnce; ++i) {
      if (first + i < warps) parts[i] = same_bits<PartialSum>(by_warp[first + i][lane_index()]);
    }
    sum.add(parts);
  }

  for (float& value : sum.values) value *= __fdividef(1, sum.weight);
  if constexpr (kQuantised) mix_group(sum.values);
  if (wanted >= args.out.cols) return;
  const auto result = same_bits<float4>(sum.values);
  four_at(row_of(args.out, row), col / 4) = result;
  if (args.staged.values) stage_four(args.staged, row, col, result);
  if (args.rounded) *reinterpret_cast<uint2*>(args.rounded + int64_t{row} * args.out.cols + col) = pack_bf16(result);
}

}  // namespace

// The number of warps sets the order of summation, so it follows the most splits that the layer can have.
Kernel<StepAttentionArgs> merge_splits_kernel(const StepAttentionArgs& args) {
  const int splits = KeySplits::most_in_layer(args.shape, args.most_splits) + args.shared_splits;
  return {args.shape.is_quantised() ? merge_splits<true> : merge_splits<false>,
          std::min(divide_up(splits, kMergedAtOnce), kMostMergingWarps) * kWarp};
}

}  // namespace gemlet::cuda
