// Kernels that work along rows, one block for each. The length of a row is a multiple of four.
#pragma once

#include "backend/cuda/kernels/kernel.h"

namespace gemlet::cuda {

// Up to this length, a row that is being updated stays in the registers of one block.
constexpr int kRowThreads = 512;
constexpr int kWidestUpdate = 12 * kRowThreads;

// out[row] = the sum, in order, of the row's terms: its experts' results, or the parts of a product.
struct RowSum {
  AnyRows terms;  // [rows * count, cols]. Null for no sum.
  int count = 0;
  const float* weights = nullptr;  // One for each term, or null.
  Tensor out;

  bool operator==(const RowSum&) const = default;
};

// x = (x + norm(branch)) * scale, or without a branch, x = norm(x).
struct RowUpdate {
  Tensor x;
  Tensor branch;
  Norm norm;
  float scale = 1;

  bool operator==(const RowUpdate&) const = default;
};

// out = in, normed if asked, as bfloat16 without gaps.
struct RoundArgs {
  Tensor in;
  Norm norm;
  bool is_normed = false;
  uint16_t* out = nullptr;

  bool operator==(const RoundArgs&) const = default;
};
Kernel<RoundArgs> round_kernel(int cols);

// A sum, some updates and a rounding of the last result, all of one shape. Any two of their tensors are either the same
// or apart.
struct RowChain {
  static constexpr int kMostUpdates = 3;

  int rows = 0;
  int cols = 0;
  RowSum sum;
  RowUpdate updates[kMostUpdates];
  int update_count = 0;
  float* copy = nullptr;  // Gets the result of the last update, without gaps.
  RoundArgs rounding;     // Its `out` is null for none.

  bool operator==(const RowChain&) const = default;
};
Kernel<RowChain> row_chain_kernel(int cols);

// out = gelu(gate) * factor, which also replaces the gate, in bfloat16 without gaps. `factor` may be `out`.
struct GateArgs {
  uint16_t* gate = nullptr;
  Tensor factor;
  Tensor out;
};
Kernel<GateArgs> gate_kernel(int cols);

// One thread for each 16 bytes. Either side may be pinned host memory.
struct CopyArgs {
  uint8_t* to = nullptr;
  const uint8_t* from = nullptr;
  uint64_t bytes = 0;

  bool operator==(const CopyArgs&) const = default;
};
Kernel<CopyArgs> copy_kernel();

}  // namespace gemlet::cuda
