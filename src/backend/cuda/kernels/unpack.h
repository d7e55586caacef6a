// Kernels that turn tiles back into plain rows.
#pragma once

#include "backend/cuda/kernels/kernel.h"

namespace gemlet::cuda {

enum class Unpacking {
  bf16,
  f16,
  f16_remainder,  // What `f16` rounds off.
};

// Writes whole tiles, so `out` has the padding of the matrix too. One warp for each tile.
struct UnpackArgs {
  TiledMatrix in;
  uint16_t* out = nullptr;
  int stride = 0;
  Unpacking as = Unpacking::bf16;
};
Kernel<UnpackArgs> unpack_kernel(Layout layout);

// out[i] = in[ids[i]] * scale. One block for each row of `out`.
struct GatherArgs {
  TiledMatrix in;
  const int32_t* ids = nullptr;
  Tensor out;
  float scale = 1;

  bool operator==(const GatherArgs&) const = default;
};
Kernel<GatherArgs> gather_kernel(Layout layout);

}  // namespace gemlet::cuda
