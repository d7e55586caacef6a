// The instructions of sm_90a: barriers in shared memory, and the products of a warpgroup.
#pragma once

#include "backend/cuda/hopper/warpgroup.h"
#include "backend/cuda/kernels/primitives.cuh"

namespace gemlet::cuda {

// Goes through phases. One ends when the set number of arrivals have come.
class PhaseBarrier {
 public:
  __device__ void set_up(int arrivals) {
    asm volatile("mbarrier.init.shared::cta.b64 [%0], %1;" ::"r"(address()), "r"(arrivals) : "memory");
  }

  __device__ void arrive() { asm volatile("mbarrier.arrive.shared::cta.b64 _, [%0];" ::"r"(address()) : "memory"); }

  // The thread arrives once what it has asked of copy_async is there.
  __device__ void arrive_after_copies() {
    asm volatile("cp.async.mbarrier.arrive.noinc.shared::cta.b64 [%0];" ::"r"(address()) : "memory");
  }

  // Waits for the end of a phase, given by whether its number is odd. The one before the first counts as ended.
  __device__ void await(int parity) {
    for (uint32_t has_ended = 0; has_ended == 0;) {
      asm volatile(
          "{ .reg .pred ended; mbarrier.try_wait.parity.shared::cta.b64 ended, [%1], %2; selp.b32 %0, 1, 0, ended; }"
          : "=r"(has_ended)
          : "r"(address()), "r"(parity)
          : "memory");
    }
  }

 private:
  __device__ uint32_t address() const { return shared_address(&state_); }

  uint64_t state_;
};

// For a ring of stages in shared memory, which some warpgroups fill and others empty.
struct StageBarriers {
  PhaseBarrier filled[kMostStages];
  PhaseBarrier emptied[kMostStages];

  // For the whole block to call.
  __device__ void set_up(int filling_threads, int emptying_arrivals) {
    if (threadIdx.x < kMostStages) {
      filled[threadIdx.x].set_up(filling_threads);
      emptied[threadIdx.x].set_up(emptying_arrivals);
    }
    __syncthreads();
  }
};

// A place in such a ring.
struct Turn {
  int stage = 0;
  int parity = 0;  // Of the lap.

  __device__ void advance(int stages) {
    if (++stage < stages) return;
    stage = 0;
    parity ^= 1;
  }
};

// The products below see what threads have written to shared memory only after this.
__device__ inline void publish_shared_memory() { asm volatile("fence.proxy.async.shared::cta;" ::: "memory"); }

// One of the block's further barriers, from 1 on, for so many threads in whole warps.
__device__ inline void synchronize_at(int barrier, int threads) {
  asm volatile("bar.sync %0, %1;" ::"r"(barrier), "r"(threads) : "memory");
}

// A warpgroup changes how many registers each of its threads has. What one takes, another of the block must give up.
template <int kLeft>
__device__ void give_up_registers() {
  asm volatile("setmaxnreg.dec.sync.aligned.u32 %0;" ::"n"(kLeft));
}

template <int kAll>
__device__ void take_registers() {
  asm volatile("setmaxnreg.inc.sync.aligned.u32 %0;" ::"n"(kAll));
}

// Products run on while the warps do. Those between these two calls are a group, and until it has been awaited, its
// registers must be left alone.
__device__ inline void begin_products() { asm volatile("wgmma.fence.sync.aligned;" ::: "memory"); }
__device__ inline void end_products() { asm volatile("wgmma.commit_group.sync.aligned;" ::: "memory"); }

template <int kGroupsLeft>
__device__ void await_products() {
  asm volatile("wgmma.wait_group.sync.aligned %0;" ::"n"(kGroupsLeft) : "memory");
}

// Keeps the compiler from moving work on a register across the calls above.
__device__ inline void pin(float& value) { asm volatile("" : "+f"(value)::"memory"); }
__device__ inline void pin(uint32_t& value) { asm volatile("" : "+r"(value)::"memory"); }

template <class T, int kCount>
__device__ void pin(T (&values)[kCount]) {
#pragma unroll
  for (T& value : values) pin(value);
}

// Rows of 64 values of 16 bits in shared memory, from a multiple of kSwizzleAlignment. Their runs of eight values are
// swizzled.
constexpr int kSwizzledRowBytes = 128;
__device__ inline int swizzled_offset(int row, int run) { return row * kSwizzledRowBytes + (run ^ row % 8) * 16; }

__device__ inline uint8_t* swizzle_aligned_memory() {
  return shared_memory() + (-shared_address(shared_memory()) & (kSwizzleAlignment - 1));
}

// Names such rows to a product: their swizzle, two fields with the distance to the next eight, and their address.
__device__ inline uint64_t describe_rows(const void* rows) {
  constexpr uint64_t kEightRows = 8 * kSwizzledRowBytes / 16;
  return uint64_t{1} << 62 | kEightRows << 32 | kEightRows << 16 | (shared_address(rows) / 16 & 0x3fff);
}

// The same, so many bytes further on. Within a row, they are counted as if there were no swizzle.
__device__ inline uint64_t moved(uint64_t rows, int bytes) {
  return (rows & ~uint64_t{0} << 32) | static_cast<uint32_t>(rows) + bytes / 16;
}

// sums [64, n] += a [64, 16] · rows [n, 16]ᵀ, for n of 32, 64 or 128. A warp has 16 of the 64, and holds its `a` and
// each eight columns of its sums as for multiply_bf16.
#define GEMLET_SUMS_4(i) "+f"(sums[i]), "+f"(sums[i + 1]), "+f"(sums[i + 2]), "+f"(sums[i + 3])
#define GEMLET_SUMS_16(i) GEMLET_SUMS_4(i), GEMLET_SUMS_4(i + 4), GEMLET_SUMS_4(i + 8), GEMLET_SUMS_4(i + 12)
#define GEMLET_FACTORS "r"(a[0]), "r"(a[1]), "r"(a[2]), "r"(a[3]), "l"(rows)
#define GEMLET_PRODUCT(n) "wgmma.mma_async.sync.aligned.m64n" #n "k16.f32.bf16.bf16 "
#define GEMLET_FIRST_16 "%0,%1,%2,%3,%4,%5,%6,%7,%8,%9,%10,%11,%12,%13,%14,%15"
#define GEMLET_FIRST_32 GEMLET_FIRST_16 ",%16,%17,%18,%19,%20,%21,%22,%23,%24,%25,%26,%27,%28,%29,%30,%31"

__device__ inline void start_product(float (&sums)[16], const uint32_t (&a)[4], uint64_t rows) {
  asm volatile(GEMLET_PRODUCT(32) "{" GEMLET_FIRST_16 "}, {%16,%17,%18,%19}, %20, 1, 1, 1, 0;"
               : GEMLET_SUMS_16(0)
               : GEMLET_FACTORS);
}

__device__ inline void start_product(float (&sums)[32], const uint32_t (&a)[4], uint64_t rows) {
  asm volatile(GEMLET_PRODUCT(64) "{" GEMLET_FIRST_32 "}, {%32,%33,%34,%35}, %36, 1, 1, 1, 0;"
               : GEMLET_SUMS_16(0), GEMLET_SUMS_16(16)
               : GEMLET_FACTORS);
}

__device__ inline void start_product(float (&sums)[64], const uint32_t (&a)[4], uint64_t rows) {
  asm volatile(
      GEMLET_PRODUCT(
          128) "{" GEMLET_FIRST_32
               ",%32,%33,%34,%35,%36,%37,%38,%39,%40,%41,%42,%43,%44,%45,%46,%47"
               ",%48,%49,%50,%51,%52,%53,%54,%55,%56,%57,%58,%59,%60,%61,%62,%63}, {%64,%65,%66,%67}, %68, 1, 1, 1, 0;"
      : GEMLET_SUMS_16(0), GEMLET_SUMS_16(16), GEMLET_SUMS_16(32), GEMLET_SUMS_16(48)
      : GEMLET_FACTORS);
}

// In float16: sums [64, 64] = a [64, 16] · b [64, 16]ᵀ, plus themselves if it `adds`.
__device__ inline void start_scoring(float (&sums)[32], uint64_t a, uint64_t b, bool adds) {
  asm volatile(
      "{ .reg .pred adds; setp.ne.b32 adds, %34, 0; wgmma.mma_async.sync.aligned.m64n64k16.f32.f16.f16 "
      "{" GEMLET_FIRST_32 "}, %32, %33, adds, 1, 1, 0, 0; }"
      : GEMLET_SUMS_16(0), GEMLET_SUMS_16(16)
      : "l"(a), "l"(b), "r"(int{adds}));
}

// In float16: sums [64, 64] += a [64, 16] · rows [16, 64].
__device__ inline void start_summing(float (&sums)[32], const uint32_t (&a)[4], uint64_t rows) {
  asm volatile("wgmma.mma_async.sync.aligned.m64n64k16.f32.f16.f16 {" GEMLET_FIRST_32
               "}, {%32,%33,%34,%35}, %36, 1, 1, 1, 1;"
               : GEMLET_SUMS_16(0), GEMLET_SUMS_16(16)
               : GEMLET_FACTORS);
}

#undef GEMLET_SUMS_4
#undef GEMLET_SUMS_16
#undef GEMLET_FACTORS
#undef GEMLET_PRODUCT
#undef GEMLET_FIRST_16
#undef GEMLET_FIRST_32

}  // namespace gemlet::cuda
