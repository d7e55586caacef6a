#include "backend/cuda/batch_products.h"

#include <algorithm>

namespace gemlet::cuda {

uint64_t BatchProducts::workspace_bytes(int widest) {
  return 2 * kPaging.footprint(sizeof(uint16_t) * StagedRows{nullptr, kMostBatchRows, widest}.size());
}

StagedRows BatchProducts::reserve(int which, const Tensor& x) {
  StagedRows staged{nullptr, x.rows, x.cols};
  staged.values = rows_[which].reserve<uint16_t>(staged.size());
  return staged;
}

void BatchProducts::stage(const Input& in) {
  const RowUpdate update = row_ops_.take_whole_update_of(in.x);
  const bool is_staged = !in.norm && !update.x.data && offered_launch_ == gpu_.queue.launch_count() && offered_ == in.x;
  in_at_ = is_staged ? 1 - in_at_ : 0;
  in_ = reserve(in_at_, in.x);
  in_inverse_rms_ = in.norm ? inverse_rms_.reserve<float>(kMostBatchRows) : nullptr;
  if (is_staged) return;
  gpu_.queue.launch(stage_kernel(), dim3(in.x.rows, in.norm ? 1 : divide_up(in.x.cols, kWidestUpdate)),
                    {in.x, update, in.norm.value_or(Norm{}), in_, in_inverse_rms_});
}

StagedRows BatchProducts::offer(const Tensor& result) {
  if (result.cols % StagedRows::kPaddedCols != 0) return {};
  const StagedRows staged = reserve(1 - in_at_, result);
  offered_ = result;
  offered_launch_ = gpu_.queue.launch_count() + 1;
  return staged;
}

void BatchProducts::launch(const StreamArgs& product, Layout layout) {
  BatchArgs args{.in = in_,
                 .inverse_rms = in_inverse_rms_,
                 .up = product.up,
                 .factor = product.factor,
                 .units = product.units,
                 .team_size = product.team_size};
  std::ranges::copy(product.targets, args.targets);
  if (args.up || args.factor.data) args.staged = offer(args.targets[0].out);

  // One wave of blocks, in which those of the same units share their weights through L2. Their bundles are as few, and
  // then as even, as can be.
  const int groups = in_.rows > kGroupRows ? 2 : 1;
  const int row_blocks = divide_up(in_.rows, groups * kGroupRows);
  const int blocks = std::clamp(gpu_.queue.card().multiprocessors / row_blocks, 1, args.units);
  const int block_units = divide_up(args.units, blocks);
  const int bundles = divide_up(block_units * (args.up ? 2 : 1), kBundleStrips);
  args.bundle_units = divide_up(block_units, round_up(bundles, kStreamWarps / args.team_size));
  const Kernel<BatchArgs> kernel = batch_product_kernel(layout, groups);
  gpu_.queue.prefer_l1(kernel);
  gpu_.queue.launch(kernel, dim3(blocks, row_blocks), args);
}

}  // namespace gemlet::cuda
