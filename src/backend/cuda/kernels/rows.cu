#include <algorithm>

#include "backend/cuda/kernels/row_part.cuh"

namespace gemlet::cuda {
namespace {

constexpr int kWidestRow = 1 << 16;

int threads_for(int cols) { return std::min(kRowThreads, round_up(cols / 4, kWarp)); }

__device__ float row_inverse_rms(const float* row, int cols, float epsilon, BlockSum& sum) {
  float squares = 0;
#pragma unroll 3
  for (int i = threadIdx.x; i < cols / 4; i += blockDim.x) squares += sum_of_squares(four_at(row, i));
  sum.add(squares);
  __syncthreads();
  return inverse_rms(sum.total(), cols, epsilon);
}

__device__ float4 widen(float4 run) { return run; }
__device__ float4 widen(uint2 run) { return unpack_bf16(run); }

template <class Run>
__device__ void add_terms(const RowSum& sum, int row) {
  constexpr int kAtOnce = 8;
  const int end = (row + 1) * sum.count;
  for (int at = threadIdx.x; at < sum.out.cols / 4; at += kRowThreads) {
    float4 total = {};
    for (int first = row * sum.count; first < end; first += kAtOnce) {
      Run terms[kAtOnce] = {};
      float weights[kAtOnce] = {};
#pragma unroll
      for (int i = 0; i < kAtOnce; ++i) {
        if (first + i >= end) continue;
        terms[i] = static_cast<const Run*>(sum.terms.data)[int64_t{first + i} * (sum.terms.stride / 4) + at];
        weights[i] = sum.weights ? sum.weights[first + i] : 1;
      }
#pragma unroll
      for (int i = 0; i < kAtOnce; ++i) total = total + widen(terms[i]) * weights[i];
    }
    four_at(row_of(sum.out, row), at) = total;
  }
}

__device__ void round_row(const RoundArgs& args, BlockSum& squares) {
  const float* in = row_of(args.in, blockIdx.x);
  auto* out = reinterpret_cast<uint2*>(args.out + int64_t{blockIdx.x} * args.in.cols);
  const float inverse = args.is_normed ? row_inverse_rms(in, args.in.cols, args.norm.epsilon, squares) : 1;
#pragma unroll 3
  for (int i = threadIdx.x; i < args.in.cols / 4; i += blockDim.x) {
    out[i] = pack_bf16(four_at(in, i) * four_or_ones(args.norm.weight, i) * inverse);
  }
}

// A thread keeps to the same columns throughout, so it needs no barrier to see what an earlier link wrote.
template <int kWidest>
__global__ void __launch_bounds__(kRowThreads) row_chain(const __grid_constant__ RowChain chain) {
  using Part = RowPart<kWidest>;
  __shared__ BlockSum squares[RowChain::kMostUpdates + 1];
  const int row = blockIdx.x;
  const int cols = chain.cols;
  for (int link = 0; row == 0 && link < chain.update_count; ++link)
    prefetch_vector(chain.updates[link].norm.weight, cols);
  if (row == 0) prefetch_vector(chain.rounding.norm.weight, cols);
  take_turn();
  if (chain.sum.terms.data)
    chain.sum.terms.is_bf16 ? add_terms<uint2>(chain.sum, row) : add_terms<float4>(chain.sum, row);
#pragma unroll 1
  for (int link = 0; link < chain.update_count; ++link) {
    const RowUpdate& update = chain.updates[link];
    float* x = row_of(update.x, row);
    Part branch = Part::load(update.branch.data ? row_of(update.branch, row) : x, cols);
    const Part stream = update.branch.data ? Part::load(x, cols) : Part{};
    branch.weigh(Part::load(update.norm.weight, cols), cols, squares[link]);
    __syncthreads();
    const float inverse = inverse_rms(squares[link].total(), cols, update.norm.epsilon);
    float* copy = chain.copy && link + 1 == chain.update_count ? chain.copy + row * cols : nullptr;
    Part::for_each(cols, [&](int i, int at) {
      const float4 result = branch.added_to(stream, i, inverse, update.scale);
      four_at(x, at) = result;
      if (copy) four_at(copy, at) = result;
    });
  }
  if (chain.rounding.out) round_row(chain.rounding, squares[RowChain::kMostUpdates]);
}

__global__ void __launch_bounds__(kRowThreads) round_rows(const RoundArgs args) {
  __shared__ BlockSum squares;
  take_turn();
  round_row(args, squares);
}

__global__ void __launch_bounds__(kRowThreads) apply_gate(const GateArgs args) {
  take_turn();
  auto* gate = reinterpret_cast<uint2*>(args.gate + int64_t{blockIdx.x} * args.out.cols);
  for (int i = threadIdx.x; i < args.out.cols / 4; i += blockDim.x) {
    const float4 result = gelu(unpack_bf16(gate[i])) * four_at(row_of(args.factor, blockIdx.x), i);
    four_at(row_of(args.out, blockIdx.x), i) = result;
    gate[i] = pack_bf16(result);
  }
}

__global__ void copy_bytes(const CopyArgs args) {
  take_turn();
  const uint64_t first = 16 * thread_in_grid();
  const bool is_aligned = (reinterpret_cast<uintptr_t>(args.to) | reinterpret_cast<uintptr_t>(args.from)) % 16 == 0;
  if (is_aligned && first + 16 <= args.bytes) {
    *reinterpret_cast<uint4*>(args.to + first) = *reinterpret_cast<const uint4*>(args.from + first);
    return;
  }
  for (uint64_t i = first; i < min(first + 16, args.bytes); ++i) args.to[i] = args.from[i];
}

}  // namespace

Kernel<RowChain> row_chain_kernel(int cols) {
  return {cols <= kWidestUpdate ? row_chain<kWidestUpdate> : row_chain<kWidestRow>, threads_for(cols)};
}
Kernel<RoundArgs> round_kernel(int cols) { return {round_rows, threads_for(cols)}; }
Kernel<GateArgs> gate_kernel(int cols) { return {apply_gate, threads_for(cols)}; }
Kernel<CopyArgs> copy_kernel() { return {copy_bytes, 256}; }

}  // namespace gemlet::cuda
