#include <numbers>

#include "backend/cuda/kernels/primitives.cuh"
#include "backend/cuda/kernels/tower_rows.h"

namespace gemlet::cuda {
namespace {

constexpr int kThreads = 256;

__device__ float value_at(const Tensor& x, int row, int col) { return row_of(x, row)[col]; }

__device__ float value_at(const Added& op, int row, int col) {
  return value_at(op.out, row, col) + value_at(op.other, row, col);
}

__device__ float value_at(const ShiftedAndScaled& op, int row, int col) {
  return (value_at(op.out, row, col) + (op.shift ? op.shift[col] : 0)) * (op.scale ? op.scale[col] : 1);
}

__device__ float value_at(const Rectified& op, int row, int col) {
  const float x = value_at(op.out, row, col);
  return x < 0 ? 0 : x;
}

__device__ float value_at(const Gated& op, int row, int col) {
  const float x = value_at(op.out, row, col);
  const float factor = value_at(op.factor, row, col);
  return op.function == Gate::gelu ? gelu(x) * factor : __fdividef(factor, 1 + __expf(-x));
}

__device__ float value_at(const Positioned& op, int row, int col) {
  return value_at(op.out, row, col) + value_at(op.by_x, row % op.across, col) + value_at(op.by_y, row / op.across, col);
}

__device__ float value_at(const Pooled& op, int row, int col) {
  const int squares_across = op.grid.across / op.side;
  const int corner = (row / squares_across * op.grid.across + row % squares_across) * op.side;
  float sum = 0;
  for (int y = 0; y < op.side; ++y) {
    for (int x = 0; x < op.side; ++x) sum += value_at(op.grid.values, corner + y * op.grid.across + x, col);
  }
  return sum * op.scale;
}

__device__ float value_at(const Windows& op, int row, int col) {
  const Tensor& values = op.grid.values;
  const int tap = op.channels_first ? col % 9 : col / values.cols;
  const int channel = op.channels_first ? col / 9 : col % values.cols;
  const int windows_across = divide_up(op.grid.across, 2);
  const int x = (op.first_place + row) % windows_across * 2 + tap % 3 - 1;
  const int y = (op.first_place + row) / windows_across * 2 + tap / 3 - 1;
  const int place = y * op.grid.across + x;
  return x >= 0 && x < op.grid.across && y >= 0 && place < values.rows ? value_at(values, place, channel) : 0;
}

__device__ float value_at(const Convolved& op, int row, int col) {
  const int oldest = row + 1 - op.taps.rows;
  float sum = 0;
  for (int earlier = max(oldest, 0); earlier <= row; ++earlier) {
    sum = fmaf(value_at(op.taps, earlier - oldest, col), value_at(op.x, earlier, col), sum);
  }
  return sum;
}

// A thread stores nothing until it has all its values, so that their loads are under way at once.
template <class Formula>
__global__ void __launch_bounds__(kThreads) fill(const __grid_constant__ Formula op) {
  constexpr int kMine = kFilledValues / kThreads;
  take_turn();
  const unsigned cols = op.out.cols;
  const unsigned count = op.out.rows * cols;
  const auto index = [](int i) { return blockIdx.x * kFilledValues + i * kThreads + threadIdx.x; };
  float values[kMine] = {};
#pragma unroll
  for (int i = 0; i < kMine; ++i) {
    if (index(i) < count) values[i] = value_at(op, index(i) / cols, index(i) % cols);
  }
#pragma unroll
  for (int i = 0; i < kMine; ++i) {
    if (index(i) < count) row_of(op.out, index(i) / cols)[index(i) % cols] = values[i];
  }
}

__global__ void __launch_bounds__(kThreads) layer_norm_rows(const LayerNormArgs args) {
  take_turn();
  const int row = thread_in_grid() / kWarp;
  if (row >= args.x.rows) return;
  float* x = row_of(args.x, row);
  const int cols = args.x.cols;
  const auto mean_of = [&](auto term) {
    float sum = 0;
#pragma unroll 8
    for (int col = lane_index(); col < cols; col += kWarp) sum += term(x[col]);
    return warp_sum(sum) / cols;
  };

  // Less its first value, a flat patch is exactly zero, and leaves no rounding error for the norm to magnify.
  const float origin = x[0];
  const float mean = mean_of([&](float value) { return value - origin; });
  const auto centred = [&](float value) { return value - origin - mean; };
  const auto& [norm, bias] = args.norm;
  const float inverse = rsqrtf(mean_of([&](float value) { return centred(value) * centred(value); }) + norm.epsilon);
  for (int col = lane_index(); col < cols; col += kWarp) {
    x[col] = fmaf(centred(x[col]) * inverse, norm.weight ? norm.weight[col] : 1, bias ? bias[col] : 0);
  }
}

__global__ void __launch_bounds__(kThreads) norm_heads(const HeadNormArgs args) {
  take_turn();
  const int row = thread_in_grid() / kWarp;
  if (row >= args.x.rows) return;
  float* head = row_of(args.x, row);
  const int lane = lane_index();
  const bool has_run = lane < args.x.cols / 4;
  const float4 run = has_run ? four_at(head, lane) : float4{};
  const float inverse = inverse_rms(warp_sum(sum_of_squares(run)), args.x.cols, args.norm.epsilon);
  if (has_run) four_at(head, lane) = run * four_or_ones(args.norm.weight, lane) * inverse;
}

__global__ void __launch_bounds__(kThreads) turn_heads(const TurnArgs args) {
  take_turn();
  const int pairs = args.head_dim / 4;  // In each half of a head.
  const int place = blockIdx.x;
  for (int pair = threadIdx.x; pair < args.grid.values.cols / 2; pair += kThreads) {
    const int half = pair / pairs;
    const int n = pair % pairs;
    const int position = half % 2 == 0 ? place % args.grid.across : place / args.grid.across;
    float sine;
    float cosine;
    sincospif(position * exp2f(n * args.log2_frequency_step) * std::numbers::inv_pi_v<float>, &sine, &cosine);
    float* x = row_of(args.grid.values, place) + 2 * half * pairs + n;
    const float u = x[0];
    const float w = x[pairs];
    x[0] = u * cosine - w * sine;
    x[pairs] = w * cosine + u * sine;
  }
}

}  // namespace

template <class Formula>
Kernel<Formula> fill_kernel() {
  return {fill<Formula>, kThreads};
}
template Kernel<Added> fill_kernel();
template Kernel<ShiftedAndScaled> fill_kernel();
template Kernel<Rectified> fill_kernel();
template Kernel<Gated> fill_kernel();
template Kernel<Positioned> fill_kernel();
template Kernel<Pooled> fill_kernel();
template Kernel<Windows> fill_kernel();
template Kernel<Convolved> fill_kernel();

Kernel<LayerNormArgs> layer_norm_kernel() { return {layer_norm_rows, kThreads}; }
Kernel<HeadNormArgs> head_norm_kernel() { return {norm_heads, kThreads}; }
Kernel<TurnArgs> turn_kernel() { return {turn_heads, kThreads}; }

}  // namespace gemlet::cuda
