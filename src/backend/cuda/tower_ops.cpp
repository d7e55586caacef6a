#include "backend/cuda/tower_ops.h"

#include <algorithm>
#include <cmath>

#include "backend/cuda/kernels/tower_attention.h"
#include "backend/cuda/kernels/tower_product.h"
#include "backend/cuda/kernels/tower_rows.h"
#include "backend/cuda/kernels/unpack.h"
#include "backend/cuda/weights.h"

namespace gemlet::cuda {
namespace {

// Room for any matrix of a released tower's layers, twice. A larger one is unpacked in parts.
constexpr int kUnpackedHalves = 10 << 20;

constexpr int kFewestTowerBlasRows = 129;  // A tower's matrices are unpacked in any case.

// Where the three arrays of a `linear` lie in the workspace, in bytes. The unpacked weights come first.
struct LinearSpace {
  LinearSpace(int rows, int cols)
      : factors(inputs + sizeof(uint16_t) * rows * 2 * round_up(cols, 64)), end(factors + sizeof(float) * rows) {}

  uint64_t inputs = sizeof(uint16_t) * kUnpackedHalves;
  uint64_t factors;
  uint64_t end;
};

uint64_t most_bytes(const TowerSize& size) {
  const PackedHeads heads{size.patches, size.heads, size.head_dim};
  return std::max<uint64_t>(LinearSpace(size.linear_rows, size.linear_cols).end, 2 * sizeof(uint16_t) * heads.count());
}

}  // namespace

uint64_t CudaTowerOps::workspace_bytes(const TowerSize& size) const {
  return kPaging.footprint(most_bytes(size)) + Blas::kWorkspaceBytes;
}

void CudaTowerOps::reserve_workspace(const TowerSize& size) { workspace_.reserve<uint8_t>(most_bytes(size)); }

// A weight with more digits than float16 holds is the sum of two, which lie side by side and meet the same input.
void CudaTowerOps::linear(const Input& in, const Linear& linear, Tensor out) {
  row_ops_.note_write(out);
  const TiledMatrix& weight = static_cast<const LoadedMatrix*>(linear.weight)->matrix;
  const bool is_split = weight.layout.bits != 16;
  const int padded_cols = weight.tiles_per_strip() * weight.layout.tile_cols();

  const LinearSpace space(out.rows, weight.cols);
  auto* memory = workspace_.reserve<uint8_t>(space.end);
  auto* unpacked = reinterpret_cast<uint16_t*>(memory);
  const HalfRows rows{reinterpret_cast<uint16_t*>(memory + space.inputs),
                      reinterpret_cast<float*>(memory + space.factors), is_split ? 2 * padded_cols : padded_cols};
  gpu_.queue.launch(halve_kernel(), out.rows,
                    {in.x, in.norm.value_or(Norm{}), in.norm.has_value(), linear.input, padded_cols, rows});

  Blas* blas = long_products_.blas_for(out, kFewestTowerBlasRows);
  const int part_outputs = round_down(kUnpackedHalves / rows.depth, kHalfBlockSide);
  for (int first = 0; first < weight.rows; first += part_outputs) {
    const TiledMatrix part = weight.slice(first, std::min(part_outputs, weight.rows - first));
    const auto unpack = [&](uint16_t* to, Unpacking as) {
      gpu_.queue.launch_warps(unpack_kernel(part.layout), part.tile_count(), {part, to, rows.depth, as});
    };
    unpack(unpacked, Unpacking::f16);
    if (is_split) unpack(unpacked + padded_cols, Unpacking::f16_remainder);

    const HalfProductArgs args{rows, unpacked, linear.output, out.columns(first, part.rows)};
    if (blas) {
      blas->multiply(rows.values, unpacked, {args.out.data, out.stride},
                     {out.rows, rows.depth, part.rows, rows.depth, /*is_f16=*/true});
      gpu_.queue.launch(finish_product_kernel(), out.rows, args);
    } else {
      gpu_.queue.launch(half_product_kernel(),
                        dim3(divide_up(part.rows, kHalfBlockSide), divide_up(out.rows, kHalfBlockSide)), args);
      gpu_.queue.flush();  // The card works on this while the host lists more.
    }
  }
}

void CudaTowerOps::attend_all(Tensor queries, Tensor keys, Tensor values, int head_dim) {
  row_ops_.note_write(queries);
  PackedHeads seen{keys.rows, keys.cols / head_dim, head_dim};
  seen.keys = workspace_.reserve<uint16_t>(2 * seen.count());
  seen.values = seen.keys + seen.count();
  gpu_.queue.launch(pack_heads_kernel(), seen.rows(), {keys, values, seen});
  gpu_.queue.launch(attend_all_kernel(seen.width()), dim3(divide_up(queries.rows, kPatchQueries), seen.heads),
                    {queries, seen});
}

void CudaTowerOps::attend_recent(Tensor queries, Tensor keys, Tensor values, Tensor by_distance, int head_dim,
                                 float cap) {
  row_ops_.note_write(queries);
  gpu_.queue.launch_warps(attend_recent_kernel(), queries.rows * (queries.cols / head_dim),
                          {queries, keys, values, by_distance, head_dim, cap});
}

void CudaTowerOps::layer_norm(Tensor x, LayerNorm norm) {
  row_ops_.note_write(x);
  gpu_.queue.launch_warps(layer_norm_kernel(), x.rows, {x, norm});
}

void CudaTowerOps::turn(PlaceGrid grid, int head_dim, float base) {
  row_ops_.note_write(grid.values);
  gpu_.queue.launch(turn_kernel(), grid.values.rows,
                    {grid, head_dim, -4 * std::log2(base) / static_cast<float>(head_dim)});
}

template <class Formula>
void CudaTowerOps::fill(const Formula& formula) {
  row_ops_.note_write(formula.out);
  gpu_.queue.launch(fill_kernel<Formula>(), divide_up(formula.out.rows * formula.out.cols, kFilledValues), formula);
}

void CudaTowerOps::add(Tensor x, Tensor other) { fill(Added{x, other}); }
void CudaTowerOps::rectify(Tensor x) { fill(Rectified{x}); }
void CudaTowerOps::gate(Gate function, Tensor x, Tensor factor) { fill(Gated{x, function, factor}); }
void CudaTowerOps::pool(PlaceGrid grid, int side, float scale, Tensor out) { fill(Pooled{out, grid, side, scale}); }
void CudaTowerOps::convolve_past(Tensor x, Tensor taps, Tensor out) { fill(Convolved{out, x, taps}); }

void CudaTowerOps::shift_and_scale(Tensor x, const float* shift, const float* scale) {
  fill(ShiftedAndScaled{x, shift, scale});
}

void CudaTowerOps::add_positions(PlaceGrid grid, Tensor by_x, Tensor by_y) {
  fill(Positioned{grid.values, grid.across, by_x, by_y});
}

void CudaTowerOps::gather_windows(PlaceGrid grid, int first_place, bool channels_first, Tensor out) {
  fill(Windows{out, grid, first_place, channels_first});
}

}  // namespace gemlet::cuda
