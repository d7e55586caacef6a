// The ops that the encoders of pictures and sounds need beyond those of a Backend, and under the same rules.
#pragma once

#include <limits>

#include "backend/operands.h"

namespace gemlet {

struct Bounds {
  float least = -std::numeric_limits<float>::infinity();
  float most = std::numeric_limits<float>::infinity();

  bool operator==(const Bounds&) const = default;
};

// A matrix whose inputs and outputs are clamped.
struct Linear {
  const Weight* weight = nullptr;
  Bounds input;
  Bounds output;
};

// (x - mean(x)) / sqrt(variance(x) + epsilon) * weight + bias, over each row.
struct LayerNorm {
  Norm norm;
  const float* bias = nullptr;  // Null for none.
};

enum class Gate { gelu, sigmoid };

// A tensor whose rows are the places of a grid, from left to right and then downwards.
struct PlaceGrid {
  Tensor values;
  int across = 0;

  int down() const { return values.rows / across; }
  float* at(int x, int y) const { return values.row(y * across + x); }
};

// What decides how much memory the ops take for themselves.
struct TowerSize {
  int linear_rows = 0;  // The most rows and the most inputs of a `linear`.
  int linear_cols = 0;
  int patches = 0;  // The rows and the heads of an `attend_all`.
  int heads = 0;
  int head_dim = 0;
};

// For their sake, a back end also takes any number of rows in its `normalize` and `add_normed`.
class TowerOps {
 public:
  static constexpr int kMaxLinearCols = 1 << 15;
  static constexpr int kMaxPatches = 1 << 16;
  static constexpr int kMaxHeadDim = 256;  // Heads are multiples of 8 wide.

  virtual ~TowerOps() = default;

  // The most rows to give `linear` at once. It decodes the weights each time, which at this height costs a CPU 2%.
  virtual int tile_rows() const { return 864; }

  // A bound on what the ops hold until the back end's next `discard_workspace`.
  virtual uint64_t workspace_bytes(const TowerSize& size) const = 0;

  // Lets a back end that allocates slowly take all of that at once.
  virtual void reserve_workspace(const TowerSize& /*size*/) {}

  // out = clamp(clamp(in) · weightᵀ), for rows of any length.
  virtual void linear(const Input& in, const Linear& linear, Tensor out) = 0;

  // x += other
  virtual void add(Tensor x, Tensor other) = 0;

  // x = (x + shift) * scale, with a value of each for each column. Either may be null.
  virtual void shift_and_scale(Tensor x, const float* shift, const float* scale) = 0;

  virtual void layer_norm(Tensor x, LayerNorm norm) = 0;

  // x = max(x, 0)
  virtual void rectify(Tensor x) = 0;

  // x = function(x) * factor. The two may be one tensor, which makes SiLU of the sigmoid.
  virtual void gate(Gate function, Tensor x, Tensor factor) = 0;

  // grid(x, y) += by_x[x] + by_y[y]
  virtual void add_positions(PlaceGrid grid, Tensor by_x, Tensor by_y) = 0;

  // RoPE in two dimensions: each half of a head is turned as a head of its own, the first by x and the second by y.
  virtual void turn(PlaceGrid grid, int head_dim, float base) = 0;

  // queries = softmax(queries · keys) · values for each head, unscaled, with every query seeing every key.
  virtual void attend_all(Tensor queries, Tensor keys, Tensor values, int head_dim) = 0;

  // Each row of `out` is `scale` times the sum of a square of side × side places.
  virtual void pool(PlaceGrid grid, int side, float scale, Tensor out) = 0;

  // The inputs of a 3 × 3 convolution with stride 2 and a border of zeros: a row of `out` for each place of its result,
  // from `first_place` on. A row is [channel, y, x] with `channels_first`, and otherwise [y, x, channel].
  virtual void gather_windows(PlaceGrid grid, int first_place, bool channels_first, Tensor out) = 0;

  // out[i] = the sum over t of taps[t] * x[i + t + 1 - taps.rows], with zeros before the first row.
  virtual void convolve_past(Tensor x, Tensor taps, Tensor out) = 0;

  // As attend_all, but row i sees the rows j from i + 1 - by_distance.rows to i, with the scores
  // cap * tanh(queries[i] · (keys[j] + by_distance[i - j]) / cap).
  virtual void attend_recent(Tensor queries, Tensor keys, Tensor values, Tensor by_distance, int head_dim,
                             float cap) = 0;
};

}  // namespace gemlet
