#include "backend/cuda/long_products.h"

#include <algorithm>
#include <array>

#include "backend/cuda/kernels/rows.h"
#include "backend/cuda/kernels/unpack.h"

namespace gemlet::cuda {
namespace {

// A larger matrix is unpacked in parts.
constexpr uint64_t kMostUnpackedValues = 128 * kMiB;

BlockTarget target_of(const TiledMatrix& weight, Tensor out) {
  return {weight.tiles, {out.data, out.stride}, weight.rows};
}

}  // namespace

uint64_t LongProducts::workspace_bytes(int rows, int hidden, int widest) {
  const uint64_t activations = kPaging.footprint(sizeof(uint16_t) * rows * widest);
  if (rows <= kMaxDecodeRows) return activations;
  const uint64_t without_blas = 2 * activations + BlockProducts::workspace_bytes();
  if (rows < kFewestBlasRows) return without_blas;
  const uint64_t matrix = std::min(kMostUnpackedValues, round_up<uint64_t>(hidden, 64) * round_up(widest, 64));
  return without_blas + kPaging.footprint(sizeof(uint16_t) * matrix) + Blas::kWorkspaceBytes;
}

const uint16_t* LongProducts::round(const Input& in) {
  const Tensor& x = in.x;
  const uint64_t values = static_cast<uint64_t>(x.rows) * x.cols;
  const bool is_offered = !in.norm && x == offered_ && offered_launch_ == gpu_.queue.launch_count();
  if (is_offered && !gpu_.queue.is_holding()) return offered_at_;
  auto* rounded = rounded_.reserve<uint16_t>(values);
  row_ops_.round({x, in.norm.value_or(Norm{}), in.norm.has_value(), rounded});
  if (x.rows >= fewest_blas_rows())
    gpu_.queue.flush();  // The card works on the layer so far while the host lists more.
  return rounded;
}

uint16_t* LongProducts::offer(const Tensor& result) {
  if (result.cols % 8 != 0) return nullptr;
  auto* rows = offered_rows_.reserve<uint16_t>(static_cast<uint64_t>(result.rows) * result.cols);
  offered_ = result;
  offered_at_ = rows;
  offered_launch_ = gpu_.queue.launch_count() + 1;
  return rows;
}

void LongProducts::project(const uint16_t* in, std::span<const Target> targets) {
  // Neighbours of one layout share a launch.
  BlockArgs args;
  for (size_t i = 0, count = 0; i < targets.size(); ++i) {
    const auto& [weight, out] = targets[i];
    if (blas_for(out)) {
      multiply_with_blas(in, out.rows, weight, {out.data, out.stride});
      continue;
    }
    if (count == 0) args = {.in = in, .rows = out.rows, .cols = weight.cols};
    args.targets[count++] = target_of(weight, out);
    if (i + 1 < targets.size() && targets[i + 1].weight.layout == weight.layout && !blas_for(targets[i + 1].out))
      continue;
    blocks_.multiply(args, weight.layout);
    count = 0;
  }
}

void LongProducts::project_gated(const uint16_t* in, const TiledMatrix& gate, const TiledMatrix& up, Tensor out) {
  if (!blas_for(out) && gate.layout == up.layout) {
    return multiply_gated(
        {.in = in, .rows = out.rows, .cols = gate.cols, .targets = {target_of(gate, out)}, .up = up.tiles}, gate.layout,
        out);
  }
  project(in, std::array{Target{up, out}});
  project_gated(in, gate, out, out);
}

void LongProducts::project_gated(const uint16_t* in, const TiledMatrix& gate, Tensor factor, Tensor out) {
  if (!blas_for(out) || in == offered_at_) {
    return multiply_gated({.in = in,
                           .rows = out.rows,
                           .cols = gate.cols,
                           .targets = {target_of(gate, out)},
                           .factor = {factor.data, factor.stride}},
                          gate.layout, out);
  }
  uint16_t* gates = offer(out);
  multiply_with_blas(in, out.rows, gate, {gates, out.cols, /*is_bf16=*/true});
  gpu_.queue.launch(gate_kernel(out.cols), out.rows, {gates, factor, out});
  renew_offer();
}

// Rows that were offered are still being read, so such a product makes no offer of its own.
void LongProducts::multiply_gated(BlockArgs args, Layout layout, const Tensor& out) {
  if (args.in != offered_at_) args.rounded = offer(out);
  blocks_.multiply(args, layout);
  if (args.rounded) renew_offer();
}

Blas* LongProducts::blas_for(const Tensor& out, int fewest_rows) {
  const bool is_aligned = out.cols % 8 == 0 && out.stride % 4 == 0 && reinterpret_cast<uintptr_t>(out.data) % 16 == 0;
  if (out.rows < fewest_rows || !is_aligned) return nullptr;
  if (!blas_) blas_ = Blas::open(gpu_);
  return blas_->get();
}

void LongProducts::warm_up() {
  constexpr int kSize = 1024;
  const DeviceBuffer operand(gpu_, sizeof(uint16_t) * kSize * kSize);
  const DeviceBuffer result(gpu_, sizeof(float) * kSize * kSize);
  const Tensor out{reinterpret_cast<float*>(result.data()), kSize, kSize, kSize};
  Blas* blas = blas_for(out, 0);
  if (!blas) return;
  const auto* values = reinterpret_cast<const uint16_t*>(operand.data());
  blas->multiply(values, values, {out.data, kSize}, {kSize, kSize, kSize, kSize});
  blas->discard_workspace();
}

void LongProducts::discard_workspace() {
  for (Workspace* workspace : {&rounded_, &unpacked_, &offered_rows_}) workspace->discard();
  blocks_.discard_workspace();
  if (blas_ && *blas_) (*blas_)->discard_workspace();
  offered_ = {};
  offered_at_ = nullptr;
}

void LongProducts::multiply_with_blas(const uint16_t* in, int rows, const TiledMatrix& weight, AnyRows out) {
  const int stride = weight.tiles_per_strip() * weight.layout.tile_cols();
  const int part_outputs = round_down(static_cast<int>(kMostUnpackedValues / stride), 256);
  for (int first = 0; first < weight.rows; first += part_outputs) {
    const TiledMatrix part = weight.slice(first, std::min(part_outputs, weight.rows - first));
    auto* unpacked = unpacked_.reserve<uint16_t>(static_cast<uint64_t>(part.strips()) * kStripRows * stride);
    gpu_.queue.launch_warps(unpack_kernel(part.layout), part.tile_count(), {part, unpacked, stride});
    (*blas_)->multiply(in, unpacked, out, {rows, part.cols, part.rows, stride});
    out.data = static_cast<uint8_t*>(out.data) + part.rows * (out.is_bf16 ? sizeof(uint16_t) : sizeof(float));
  }
}

}  // namespace gemlet::cuda
