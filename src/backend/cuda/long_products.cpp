#include "backend/cuda/long_products.h"

#include <algorithm>

#include "backend/cuda/kernels/rows.h"
#include "backend/cuda/kernels/unpack.h"

namespace gemlet::cuda {
namespace {

// cuBLAS is the faster from about 32 rows, but takes a quarter of a second to load, which a short prompt never repays.
constexpr int kFewestBlasRows = 129;

// A larger matrix is unpacked in parts.
constexpr uint64_t kMostUnpackedValues = 128 * kMiB;

}  // namespace

uint64_t LongProducts::workspace_bytes(int rows, int hidden, int widest) {
  const uint64_t activations = DeviceBuffer::footprint(sizeof(uint16_t) * rows * widest);
  if (rows < kFewestBlasRows) return activations;
  const uint64_t matrix = std::min(kMostUnpackedValues, round_up<uint64_t>(hidden, 64) * round_up(widest, 64));
  return 2 * activations + DeviceBuffer::footprint(sizeof(uint16_t) * matrix) + Blas::kWorkspaceBytes;
}

const uint16_t* LongProducts::round(const Input& in) {
  const Tensor& x = in.x;
  const uint64_t values = static_cast<uint64_t>(x.rows) * x.cols;
  gpu_.queue.flush();
  if (!in.norm && gated_launch_ == gpu_.queue.launch_count() && x == gated_) return gated_rows_;
  auto* rounded = rounded_.reserve<uint16_t>(values);
  gpu_.queue.launch(round_kernel(x.cols), x.rows, {x, in.norm.value_or(Norm{}), in.norm.has_value(), rounded});
  return rounded;
}

void LongProducts::project(const uint16_t* in, const TiledMatrix& weight, Tensor out) {
  if (blas_for(out)) return multiply_with_blas(in, out.rows, weight, {out.data, out.stride});
  launch({.in = in, .rows = out.rows, .weight = weight, .out = {out.data, out.stride}},
         divide_up(out.rows, kBlockRows));
}

void LongProducts::project_gated(const uint16_t* in, const TiledMatrix& gate, Tensor factor, Tensor out) {
  if (!blas_for(out) || in == gated_rows_) {
    return launch({.in = in,
                   .rows = out.rows,
                   .weight = gate,
                   .out = {out.data, out.stride},
                   .factor = {factor.data, factor.stride}},
                  divide_up(out.rows, kBlockRows));
  }
  auto* gates = gates_.reserve<uint16_t>(static_cast<uint64_t>(out.rows) * out.cols);
  multiply_with_blas(in, out.rows, gate, {gates, out.cols, /*is_bf16=*/true});
  gpu_.queue.launch(gate_kernel(out.cols), out.rows, {gates, factor, out});
  gated_ = out;
  gated_rows_ = gates;
  gated_launch_ = gpu_.queue.launch_count();
}

void LongProducts::launch(const BlockArgs& args, int row_blocks) {
  gpu_.queue.launch(block_product_kernel(args.weight.layout),
                    dim3(divide_up(args.weight.rows, kBlockOutputs), row_blocks), args);
}

Blas* LongProducts::blas_for(const Tensor& out) {
  const bool is_aligned = out.cols % 8 == 0 && out.stride % 4 == 0 && reinterpret_cast<uintptr_t>(out.data) % 16 == 0;
  if (out.rows < kFewestBlasRows || !is_aligned) return nullptr;
  if (!blas_) blas_ = Blas::open(gpu_);
  return blas_->get();
}

void LongProducts::discard_workspace() {
  for (Workspace* workspace : {&rounded_, &unpacked_, &gates_}) workspace->discard();
  if (blas_ && *blas_) (*blas_)->discard_workspace();
  gated_ = {};
  gated_rows_ = nullptr;
}

void LongProducts::multiply_with_blas(const uint16_t* in, int rows, const TiledMatrix& weight, AnyRows out) {
  const int stride = weight.tiles_per_strip() * weight.layout.tile_cols();
  const int part_outputs = round_down(static_cast<int>(kMostUnpackedValues / stride), 256);
  for (int first = 0; first < weight.rows; first += part_outputs) {
    const TiledMatrix part = weight.slice(first, std::min(part_outputs, weight.rows - first));
    auto* unpacked = unpacked_.reserve<uint16_t>(static_cast<uint64_t>(part.strips()) * kStripRows * stride);
    gpu_.queue.launch_warps(unpack_kernel(part.layout), part.strips() * part.tiles_per_strip(),
                            {part, unpacked, stride});
    (*blas_)->multiply(in, unpacked, out, {rows, part.cols, part.rows, stride});
    out.data = static_cast<uint8_t*>(out.data) + part.rows * (out.is_bf16 ? sizeof(uint16_t) : sizeof(float));
  }
}

}  // namespace gemlet::cuda
