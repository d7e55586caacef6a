#include "backend/cuda/long_products.h"

#include <algorithm>
#include <array>

#include "backend/cuda/kernels/rows.h"
#include "backend/cuda/kernels/unpack.h"

namespace gemlet::cuda {
namespace {

// A product is cut into parts until the card has about so many blocks for each multiprocessor, each with enough tiles
// to keep its pipeline busy.
constexpr int kBlocksPerMultiprocessor = 2;
constexpr int kFewestPartTiles = 4;
constexpr int kMostPartialBlocks = 288;
constexpr uint64_t kPartialFloats = uint64_t{kMostPartialBlocks} * kWideBlock.rows * kWideBlock.weight_rows;

// A larger matrix is unpacked in parts.
constexpr uint64_t kMostUnpackedValues = 128 * kMiB;

BlockTarget target_of(const TiledMatrix& weight, Tensor out) {
  return {weight.tiles, {out.data, out.stride}, weight.rows};
}

}  // namespace

uint64_t LongProducts::workspace_bytes(int rows, int hidden, int widest) {
  const uint64_t activations = DeviceBuffer::footprint(sizeof(uint16_t) * rows * widest);
  const uint64_t partial = rows > kMaxDecodeRows ? DeviceBuffer::footprint(sizeof(float) * kPartialFloats) : 0;
  if (rows < kFewestBlasRows) return activations + partial;
  const uint64_t matrix = std::min(kMostUnpackedValues, round_up<uint64_t>(hidden, 64) * round_up(widest, 64));
  return 2 * activations + partial + DeviceBuffer::footprint(sizeof(uint16_t) * matrix) + Blas::kWorkspaceBytes;
}

const uint16_t* LongProducts::round(const Input& in) {
  const Tensor& x = in.x;
  const uint64_t values = static_cast<uint64_t>(x.rows) * x.cols;
  if (x.rows >= kFewestBlasRows) gpu_.queue.flush();  // The card works on the layer so far while the host lists more.
  if (!in.norm && gated_launch_ == gpu_.queue.launch_count() && x == gated_) return gated_rows_;
  auto* rounded = rounded_.reserve<uint16_t>(values);
  gpu_.queue.launch(round_kernel(x.cols), x.rows, {x, in.norm.value_or(Norm{}), in.norm.has_value(), rounded});
  return rounded;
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
    launch(args, weight.layout);
    count = 0;
  }
}

void LongProducts::project_gated(const uint16_t* in, const TiledMatrix& gate, const TiledMatrix& up, Tensor out) {
  if (!blas_for(out) && gate.layout == up.layout) {
    return launch({.in = in, .rows = out.rows, .cols = gate.cols, .targets = {target_of(gate, out)}, .up = up.tiles},
                  gate.layout);
  }
  project(in, std::array{Target{up, out}});
  project_gated(in, gate, out, out);
}

void LongProducts::project_gated(const uint16_t* in, const TiledMatrix& gate, Tensor factor, Tensor out) {
  if (!blas_for(out) || in == gated_rows_) {
    return launch({.in = in,
                   .rows = out.rows,
                   .cols = gate.cols,
                   .targets = {target_of(gate, out)},
                   .factor = {factor.data, factor.stride}},
                  gate.layout);
  }
  auto* gates = gates_.reserve<uint16_t>(static_cast<uint64_t>(out.rows) * out.cols);
  multiply_with_blas(in, out.rows, gate, {gates, out.cols, /*is_bf16=*/true});
  gpu_.queue.launch(gate_kernel(out.cols), out.rows, {gates, factor, out});
  gated_ = out;
  gated_rows_ = gates;
  gated_launch_ = gpu_.queue.launch_count();
}

void LongProducts::launch(BlockArgs args, Layout layout) {
  const int output_blocks = args.output_blocks(kWideBlock);
  const int row_blocks = divide_up(args.rows, kWideBlock.rows);
  const int places = std::min(kBlocksPerMultiprocessor * gpu_.queue.card().multiprocessors, kMostPartialBlocks);
  const int most_parts = divide_up(args.cols, layout.tile_cols()) / kFewestPartTiles;
  args.parts = std::max(1, std::min(places / (output_blocks * row_blocks), most_parts));
  if (args.parts > 1) args.partial = partial_.reserve<float>(kPartialFloats);
  gpu_.queue.launch(wide_product_kernel(layout), dim3(output_blocks, row_blocks, args.parts), args);
  if (args.parts > 1) gpu_.queue.launch(sum_parts_kernel(), dim3(output_blocks, args.rows), args);
}

Blas* LongProducts::blas_for(const Tensor& out, int fewest_rows) {
  const bool is_aligned = out.cols % 8 == 0 && out.stride % 4 == 0 && reinterpret_cast<uintptr_t>(out.data) % 16 == 0;
  if (out.rows < fewest_rows || !is_aligned) return nullptr;
  if (!blas_) blas_ = Blas::open(gpu_);
  return blas_->get();
}

void LongProducts::discard_workspace() {
  for (Workspace* workspace : {&rounded_, &unpacked_, &gates_, &partial_}) workspace->discard();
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
