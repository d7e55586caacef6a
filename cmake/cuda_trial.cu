// The headers on which nvcc fails if the toolkit is incomplete, or older than the system's compiler or C library.
#include <cublasLt.h>
#include <cuda_bf16.h>

#include <algorithm>
#include <bit>
#include <cmath>
#include <numbers>

__global__ void scale(float* values) { values[threadIdx.x] *= std::numbers::pi_v<float>; }

int main() { scale<<<1, 1>>>(nullptr); }
