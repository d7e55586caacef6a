// TowerOps::attend_all and attend_recent.
#pragma once

#include "backend/cuda/kernels/kernel.h"

namespace gemlet::cuda {

// Keys and values as float16, each [heads, rows(), cols()], with zeros past the real ones. They lie as they will in
// shared memory, where eight more columns keep neighbouring rows in different banks.
struct PackedHeads {
  static constexpr int kBankPadding = 8;

  int patches = 0;
  int heads = 0;
  int head_dim = 0;
  uint16_t* keys = nullptr;
  uint16_t* values = nullptr;

  // The kernels are built for three widths. The released towers' heads are 64 and 72 wide.
  constexpr int width() const { return head_dim <= 64 ? 64 : head_dim <= 80 ? 80 : 256; }
  constexpr int cols() const { return width() + kBankPadding; }
  constexpr int rows() const { return round_up(patches, 64); }
  constexpr uint64_t count() const { return static_cast<uint64_t>(heads) * rows() * cols(); }
};

// One block for each of out.rows().
struct PackHeadsArgs {
  Tensor keys;
  Tensor values;
  PackedHeads out;
};
Kernel<PackHeadsArgs> pack_heads_kernel();

// A block takes so many queries, by blockIdx.x, of the head blockIdx.y.
constexpr int kPatchQueries = 64;
struct AttendAllArgs {
  Tensor queries;
  PackedHeads seen;
};
Kernel<AttendAllArgs> attend_all_kernel(int width);

// One warp for each head of each row.
struct AttendRecentArgs {
  Tensor queries;
  Tensor keys;
  Tensor values;
  Tensor by_distance;
  int head_dim = 0;
  float cap = 0;
};
Kernel<AttendRecentArgs> attend_recent_kernel();

}  // namespace gemlet::cuda
