// The ops of tower_ops.h that multiply no matrices. Unless said, their rows may have any length and alignment.
#pragma once

#include "backend/cuda/kernels/kernel.h"
#include "backend/tower_ops.h"

namespace gemlet::cuda {

// Each of these gives a value of `out` from its row and column. Those that read `out` read only that value.
struct Added {
  Tensor out;
  Tensor other;
};

struct ShiftedAndScaled {
  Tensor out;
  const float* shift = nullptr;
  const float* scale = nullptr;
};

struct Rectified {
  Tensor out;
};

struct Gated {
  Tensor out;
  Gate function = Gate::gelu;
  Tensor factor;

  bool operator==(const Gated&) const = default;  // A step with an adapter has it too.
};

struct Positioned {
  Tensor out;
  int across = 0;
  Tensor by_x;
  Tensor by_y;
};

struct Pooled {
  Tensor out;
  PlaceGrid grid;
  int side = 0;
  float scale = 1;
};

struct Windows {
  Tensor out;
  PlaceGrid grid;
  int first_place = 0;
  bool channels_first = false;
};

struct Convolved {
  Tensor out;
  Tensor x;
  Tensor taps;
};

// One block for each kFilledValues of `out`, counted row after row.
constexpr int kFilledValues = 1024;
template <class Formula>
Kernel<Formula> fill_kernel();

// One warp for each row.
struct LayerNormArgs {
  Tensor x;
  LayerNorm norm;
};
Kernel<LayerNormArgs> layer_norm_kernel();

// x = norm(x), with the bits that row_chain_kernel gives. One warp for each row, of up to kWidestHead values in aligned
// runs of four.
constexpr int kWidestHead = 4 * kWarp;
struct HeadNormArgs {
  Tensor x;
  Norm norm;
};
Kernel<HeadNormArgs> head_norm_kernel();

// One block for each place.
struct TurnArgs {
  PlaceGrid grid;
  int head_dim = 0;
  float log2_frequency_step = 0;  // From one pair to the next.
};
Kernel<TurnArgs> turn_kernel();

}  // namespace gemlet::cuda
