#include "backend/cuda/short_products.h"

#include <algorithm>
#include <bit>

#include "backend/cuda/weights.h"
#include "base/fail.h"

namespace gemlet::cuda {
namespace {

// stream_product saves a launch, but every one of its blocks stages the rows for itself, one after another.
constexpr int kMostStreamedRows = 2;

// Doubling up on a multiprocessor costs a launch this small less than starting late would.
constexpr uint64_t kSmallMatrixBytes = 2 * kMiB;

int team_size(int cols, Layout layout) {
  const int chunks = divide_up(cols, chunk_tiles(layout.tile_bytes()) * layout.tile_cols());
  return std::clamp(static_cast<int>(std::bit_ceil(static_cast<unsigned>(chunks))), 4, kStreamWarps);
}

int ring_bytes_of(const TiledMatrix& weight) { return stream_ring_bytes(weight.layout.tile_bytes()); }

}  // namespace

TiledMatrix matrix_for(const Weight& weight, const Tensor& out) {
  return static_cast<const LoadedMatrix&>(weight).matrix.slice(0, out.cols);
}

StreamArgs ShortProducts::begin(const Input& in) {
  return {.in = in.x, .norm = in.norm.value_or(Norm{}), .is_normed = in.norm.has_value()};
}

StagedRows ShortProducts::offer(const Tensor& result) {
  return result.rows > kMostStreamedRows ? batch_.offer(result) : StagedRows{};
}

StreamArgs ShortProducts::prepare(const Input& in, int ring_bytes) {
  StreamArgs args = begin(in);
  const int least_sum_bytes = stream_sum_bytes({.units_per_block = 2, .team_size = kStreamWarps});  // For a gated unit.
  const int least_shared_bytes = ring_bytes + in.x.rows * (stream_input_bytes(in.x.cols) + least_sum_bytes);
  is_staged_ = in.x.rows > kMostStreamedRows || least_shared_bytes > gpu_.queue.card().shared_limit;
  if (is_staged_) {
    batch_.stage(in);
  } else {
    args.update = row_ops_.take_update_of(in.x);
  }
  return args;
}

void ShortProducts::project(const Input& in, std::span<const Projection> projections) {
  const auto matrix = [&](size_t i) { return matrix_for(*projections[i].weight, projections[i].out); };
  int most_ring_bytes = 0;
  for (size_t i = 0; i < projections.size(); ++i) most_ring_bytes = std::max(most_ring_bytes, ring_bytes_of(matrix(i)));
  StreamArgs args = prepare(in, most_ring_bytes);
  for (const Projection& projection : projections) row_ops_.note_write(projection.out);
  if (projections.size() == 1 && !args.update.x && !is_staged_)
    args.copy = row_ops_.copy_for_branch(projections[0].out);

  // Neighbours of one layout share a launch.
  for (size_t i = 0, count = 0; i < projections.size(); ++i) {
    args.targets[count++] = {matrix(i).tiles, projections[i].out};
    if (i + 1 < projections.size() && matrix(i + 1).layout == matrix(i).layout) continue;
    launch(args, matrix(i).layout);
    args = begin(in);
    count = 0;
  }
}

void ShortProducts::project_gated(const Input& in, const TiledMatrix& gate, const TiledMatrix& up, Tensor out) {
  const StreamArgs args = prepare(in, std::max(ring_bytes_of(gate), ring_bytes_of(up)));
  row_ops_.note_write(out);
  launch_gated(args, gate, up, out);
}

void ShortProducts::project_gated(const Input& in, const TiledMatrix& gate, Tensor factor, Tensor out) {
  StreamArgs args = prepare(in, ring_bytes_of(gate));
  args.factor = factor;
  row_ops_.note_write(out);
  launch(args, gate, out);
}

void ShortProducts::launch_gated(StreamArgs args, const TiledMatrix& gate, const TiledMatrix& up, Tensor out) {
  if (gate.layout == up.layout) {
    args.up = up.tiles;
  } else {
    launch(args, up, out);
    args.update = {};
    args.factor = out;
  }
  launch(args, gate, out);
}

void ShortProducts::launch(StreamArgs args, const TiledMatrix& weight, Tensor out) {
  args.targets[0] = {weight.tiles, out};
  launch(args, weight.layout);
}

void ShortProducts::launch(StreamArgs args, Layout layout) {
  const Card& card = gpu_.queue.card();
  const int choices = args.experts ? args.targets[0].out.rows : 1;
  for (const StreamTarget& target : args.targets) args.units += divide_up(target.out.cols, kStripRows);
  args.team_size = team_size(args.in.cols, layout);
  if (is_staged_ && !args.experts) return batch_.launch(args, layout);

  const int rows = args.experts ? 1 : args.in.rows;
  const auto shared_bytes = [&] {
    return stream_ring_bytes(layout.tile_bytes()) + rows * (stream_input_bytes(args.in.cols) + stream_sum_bytes(args));
  };

  // One block for each multiprocessor leaves room beside it for the next launch. More come in whole waves.
  const int wave = std::max(1, card.multiprocessors / choices);
  int blocks = 0;
  do {
    blocks = std::min(blocks + wave, args.units);
    args.units_per_block = divide_up(args.units, blocks);
  } while (args.units_per_block > kMostUnitsPerBlock ||
           (args.units_per_block > 1 && shared_bytes() > card.shared_limit));
  if (shared_bytes() > card.shared_limit) {
    fail(ErrorKind::device, "an expert of {} columns is too wide for the {}; use --device cpu", args.in.cols,
         card.name);
  }

  const uint64_t bytes =
      TiledMatrix{nullptr, layout, args.units * kStripRows, args.in.cols}.bytes() * choices * (args.up ? 2 : 1);
  Kernel<StreamArgs> kernel = stream_product_kernel(layout);
  kernel.shared_bytes = shared_bytes();
  if (blocks <= wave && bytes > kSmallMatrixBytes) spread(kernel, blocks * choices);
  gpu_.queue.launch(kernel, dim3(blocks, choices), args);
}

// A launch that starts early goes wherever there is room, and may put two blocks on some multiprocessors and none on
// others, which halves its speed. Asking for just over half of their shared memory prevents that. Two such launches
// cannot overlap, but the second needs no padding if the first has left one place on every multiprocessor.
void ShortProducts::spread(Kernel<StreamArgs>& kernel, int blocks) {
  const Card& card = gpu_.queue.card();
  if (!card.overlaps_launches || covering_launch_ == gpu_.queue.launch_count()) return;
  kernel.shared_bytes = std::max(kernel.shared_bytes, card.shared_limit / 2 + 1024);
  if (blocks >= card.multiprocessors * 9 / 10) covering_launch_ = gpu_.queue.launch_count() + 1;
}

}  // namespace gemlet::cuda
