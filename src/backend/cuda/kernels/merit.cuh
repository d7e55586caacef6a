// The order of scores, as integers.
#pragma once

#include "backend/cuda/kernels/primitives.cuh"

namespace gemlet::cuda {

// A positive integer that is larger for a better score. A NaN beats any number.
__device__ inline uint32_t merit(float score) {
  if (isnan(score)) return ~0U;
  const uint32_t bits = __float_as_uint(score == 0 ? 0 : score);
  return bits >> 31 ? ~bits : bits | 1U << 31;
}

// Among equals, the lower id is better.
__device__ inline unsigned long long merit(float logit, int id) {
  return static_cast<unsigned long long>(merit(logit)) << 32 | ~static_cast<uint32_t>(id);
}

__device__ inline int id_of_merit(unsigned long long merit) { return static_cast<int>(~static_cast<uint32_t>(merit)); }

}  // namespace gemlet::cuda
