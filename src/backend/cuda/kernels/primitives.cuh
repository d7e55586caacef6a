// The instructions that CUDA C++ has no words for, and small sums across a warp or a block.
#pragma once

#include <cuda_bf16.h>
#include <cuda_fp16.h>

#include "backend/cuda/kernels/staged_rows.h"

namespace gemlet::cuda {

constexpr unsigned kAllLanes = ~0U;

__device__ inline int lane_index() { return threadIdx.x % kWarp; }
__device__ inline int warp_index() { return threadIdx.x / kWarp; }
__device__ inline int64_t thread_in_grid() { return int64_t{blockIdx.x} * blockDim.x + threadIdx.x; }
__device__ inline float* row_of(const Tensor& x, int row) { return x.data + int64_t{row} * x.stride; }

__device__ inline uint8_t* shared_memory() {
  extern __shared__ uint4 dynamic_shared_memory[];
  return reinterpret_cast<uint8_t*>(dynamic_shared_memory);
}

// From sm_90 on, a launch may start while earlier ones still run. Until await_predecessors it may read only what was
// there before the last Queue::fence, and write nothing. Every launch must await, so that its successor can rely on it.
__device__ inline void admit_successor() {
#if __CUDA_ARCH__ >= 900
  asm volatile("griddepcontrol.launch_dependents;" ::: "memory");
#endif
}

__device__ inline void await_predecessors() {
#if __CUDA_ARCH__ >= 900
  asm volatile("griddepcontrol.wait;" ::: "memory");
#endif
}

// For kernels that have nothing to do ahead of time.
__device__ inline void take_turn() {
  admit_successor();
  await_predecessors();
}

__device__ inline void prefetch(const void* address) { asm volatile("prefetch.global.L2 [%0];" ::"l"(address)); }

// The block asks for a vector, which may be null: a cache line for each thread, as far as that goes.
__device__ inline void prefetch_vector(const float* values, int count) {
  if (values && threadIdx.x * 32 < count) prefetch(values + threadIdx.x * 32);
}

__device__ inline uint32_t shared_address(const void* pointer) { return __cvta_generic_to_shared(pointer); }

// Starts to copy 16 bytes to shared memory, or zeros in their place.
__device__ inline void copy_async(void* shared, const void* global, bool real = true) {
  asm volatile("{ .reg .pred zeros; setp.eq.u32 zeros, %2, 0; cp.async.cg.shared.global [%0], [%1], 16, zeros; }" ::"r"(
                   shared_address(shared)),
               "l"(global), "r"(uint32_t{real})
               : "memory");
}

// A cache policy for weights that are read once, so that they do not push keys and norms out of L2.
__device__ inline uint64_t read_once_policy() {
  uint64_t policy;
  asm("createpolicy.fractional.L2::evict_first.b64 %0;" : "=l"(policy));
  return policy;
}

// Loads 1, 2 or 4 words of such weights, which are also the first to leave L1.
template <int kCount>
__device__ void load_once(uint32_t* to, const uint32_t* global) {
  if constexpr (kCount == 4) {
    asm volatile("ld.global.L1::evict_first.L2::cache_hint.v4.b32 {%0, %1, %2, %3}, [%4], %5;"
                 : "=r"(to[0]), "=r"(to[1]), "=r"(to[2]), "=r"(to[3])
                 : "l"(global), "l"(read_once_policy()));
  } else if constexpr (kCount == 2) {
    asm volatile("ld.global.L1::evict_first.L2::cache_hint.v2.b32 {%0, %1}, [%2], %3;"
                 : "=r"(to[0]), "=r"(to[1])
                 : "l"(global), "l"(read_once_policy()));
  } else {
    asm volatile("ld.global.L1::evict_first.L2::cache_hint.b32 %0, [%1], %2;"
                 : "=r"(to[0])
                 : "l"(global), "l"(read_once_policy()));
  }
}

__device__ inline void copy_async_with(uint64_t policy, uint32_t shared, const void* global, bool real) {
  asm volatile(
      "{ .reg .pred zeros; setp.eq.u32 zeros, %2, 0;"
      "cp.async.cg.shared.global.L2::cache_hint [%0], [%1], 16, zeros, %3; }" ::"r"(shared),
      "l"(global), "r"(uint32_t{real}), "l"(policy)
      : "memory");
}

__device__ inline void end_copy_group() { asm volatile("cp.async.commit_group;" ::: "memory"); }

template <int kGroupsLeft>
__device__ void await_copies() {
  asm volatile("cp.async.wait_group %0;" ::"n"(kGroupsLeft) : "memory");
}

// Four 8x8 matrices of 16-bit values. Lane i gives the address of row i % 8 of matrix i / 8, and gets from each matrix
// the two values at row i / 4 and column i % 4 * 2.
__device__ inline void load_matrices(uint32_t (&out)[4], const void* row) {
  asm volatile("ldmatrix.sync.aligned.m8n8.x4.shared.b16 {%0, %1, %2, %3}, [%4];"
               : "=r"(out[0]), "=r"(out[1]), "=r"(out[2]), "=r"(out[3])
               : "r"(shared_address(row))
               : "memory");
}

__device__ inline void load_matrices_transposed(uint32_t (&out)[4], const void* row) {
  asm volatile("ldmatrix.sync.aligned.m8n8.x4.trans.shared.b16 {%0, %1, %2, %3}, [%4];"
               : "=r"(out[0]), "=r"(out[1]), "=r"(out[2]), "=r"(out[3])
               : "r"(shared_address(row))
               : "memory");
}

// sums [16, 8] += a [16, 16] · b [8, 16]ᵀ. With g = lane / 4 and c = lane % 4 * 2, a lane holds pairs of neighbours:
// of `a` at (g, c), (g + 8, c), (g, c + 8) and (g + 8, c + 8); of `b` at (g, c) and (g, c + 8); of `sums` at (g, c) and
// (g + 8, c).
__device__ inline void multiply_bf16(float (&sums)[4], const uint32_t (&a)[4], uint32_t b0, uint32_t b1) {
  asm("mma.sync.aligned.m16n8k16.row.col.f32.bf16.bf16.f32 {%0,%1,%2,%3}, {%4,%5,%6,%7}, {%8,%9}, {%0,%1,%2,%3};"
      : "+f"(sums[0]), "+f"(sums[1]), "+f"(sums[2]), "+f"(sums[3])
      : "r"(a[0]), "r"(a[1]), "r"(a[2]), "r"(a[3]), "r"(b0), "r"(b1));
}

__device__ inline void multiply_f16(float (&sums)[4], const uint32_t (&a)[4], uint32_t b0, uint32_t b1) {
  asm("mma.sync.aligned.m16n8k16.row.col.f32.f16.f16.f32 {%0,%1,%2,%3}, {%4,%5,%6,%7}, {%8,%9}, {%0,%1,%2,%3};"
      : "+f"(sums[0]), "+f"(sums[1]), "+f"(sums[2]), "+f"(sums[3])
      : "r"(a[0]), "r"(a[1]), "r"(a[2]), "r"(a[3]), "r"(b0), "r"(b1));
}

// (bits & mask) | fill in one instruction, which the compiler does not find when both are constants.
__device__ inline uint32_t mask_and_fill(uint32_t bits, uint32_t mask, uint32_t fill) {
  uint32_t out;
  asm("lop3.b32 %0, %1, %2, %3, 0xea;" : "=r"(out) : "r"(bits), "r"(mask), "r"(fill));
  return out;
}

// Loaded with the widest instructions that its size allows.
template <int kCount>
struct alignas(kCount % 4 == 0   ? 16
               : kCount % 2 == 0 ? 8
                                 : 4) Words {
  uint32_t at[kCount];
};

template <class To, class From>
__device__ To same_bits(const From& from) {
  static_assert(sizeof(To) == sizeof(From));
  To to;
  memcpy(&to, &from, sizeof to);
  return to;
}

__device__ inline uint32_t pack_f16(float a, float b) { return same_bits<uint32_t>(__floats2half2_rn(a, b)); }
__device__ inline uint2 pack_f16(float4 v) { return {pack_f16(v.x, v.y), pack_f16(v.z, v.w)}; }
__device__ inline uint32_t pack_bf16(float2 pair) { return same_bits<uint32_t>(__float22bfloat162_rn(pair)); }
__device__ inline uint2 pack_bf16(float4 v) { return {pack_bf16(float2{v.x, v.y}), pack_bf16(float2{v.z, v.w})}; }

__device__ inline float2 unpack_f16(uint32_t pair) { return __half22float2(same_bits<__half2>(pair)); }

__device__ inline float2 unpack_bf16(uint32_t pair) {
  return {__uint_as_float(pair << 16), __uint_as_float(pair & 0xffff0000)};
}

__device__ inline float4 unpack_bf16(uint2 four) {
  const float2 low = unpack_bf16(four.x);
  const float2 high = unpack_bf16(four.y);
  return {low.x, low.y, high.x, high.y};
}

// Four floats at a time. The kernels are compiled without contraction, so these round the same wherever they are used.
__device__ inline float4& four_at(float* values, int index) { return reinterpret_cast<float4*>(values)[index]; }
__device__ inline float4 four_at(const float* values, int index) {
  return reinterpret_cast<const float4*>(values)[index];
}
__device__ inline float4 splat(float value) { return {value, value, value, value}; }
__device__ inline float4 four_or_ones(const float* values, int index) {
  return values ? four_at(values, index) : splat(1);
}
__device__ inline float4 operator*(float4 a, float4 b) { return {a.x * b.x, a.y * b.y, a.z * b.z, a.w * b.w}; }
__device__ inline float4 operator*(float4 a, float b) { return a * splat(b); }
__device__ inline float4 operator+(float4 a, float4 b) { return {a.x + b.x, a.y + b.y, a.z + b.z, a.w + b.w}; }
__device__ inline float4 operator-(float4 a, float4 b) { return {a.x - b.x, a.y - b.y, a.z - b.z, a.w - b.w}; }
__device__ inline float sum_of_squares(float4 v) { return fmaf(v.x, v.x, v.y * v.y) + fmaf(v.z, v.z, v.w * v.w); }

// Four values from `col` on, a multiple of four.
__device__ inline void stage_four(const StagedRows& staged, int row, int col, float4 values) {
  const uint2 four = pack_bf16(values);
  *reinterpret_cast<uint32_t*>(staged.values + staged.index(row, col)) = four.x;
  *reinterpret_cast<uint32_t*>(staged.values + staged.index(row, col + 2)) = four.y;
}

// Over each run of kLanes lanes.
template <int kLanes = kWarp>
__device__ float warp_sum(float value) {
#pragma unroll
  for (int distance = 1; distance < kLanes; distance *= 2) value += __shfl_xor_sync(kAllLanes, value, distance);
  return value;
}

template <int kLanes = kWarp>
__device__ float4 warp_sum(float4 v) {
  return {warp_sum<kLanes>(v.x), warp_sum<kLanes>(v.y), warp_sum<kLanes>(v.z), warp_sum<kLanes>(v.w)};
}

template <int kLanes = kWarp, class T>
__device__ T warp_max(T value) {
#pragma unroll
  for (int distance = 1; distance < kLanes; distance *= 2) {
    value = max(value, __shfl_xor_sync(kAllLanes, value, distance));
  }
  return value;
}

// A sum over a block of up to 16 warps, in shared memory. A barrier must come between `add` and `total`.
struct alignas(16) BlockSum {
  static constexpr int kWarps = 16;
  float by_warp[kWarps];

  __device__ void add(float value) {
    value = warp_sum(value);
    if (lane_index() == 0) by_warp[warp_index()] = value;
    if (threadIdx.x < kWarps && threadIdx.x >= blockDim.x / kWarp) by_warp[threadIdx.x] = 0;
  }

  __device__ float total() const {
    const float4 sums = (four_at(by_warp, 0) + four_at(by_warp, 1)) + (four_at(by_warp, 2) + four_at(by_warp, 3));
    return (sums.x + sums.y) + (sums.z + sums.w);
  }
};

__device__ inline float inverse_rms(float squares, int count, float epsilon) {
  return rsqrtf(__fdividef(squares, count) + epsilon);
}

// The tanh form, written as a sigmoid.
__device__ inline float gelu(float x) {
  return __fdividef(x, 1 + __expf(x * fmaf(x * x, -0.0713548163F, -1.5957691216F)));
}
__device__ inline float4 gelu(float4 v) { return {gelu(v.x), gelu(v.y), gelu(v.z), gelu(v.w)}; }

}  // namespace gemlet::cuda
