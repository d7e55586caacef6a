#include "backend/cuda/block_products.h"

#include <algorithm>
#include <limits>

#include "backend/cuda/hopper/warpgroup_product.h"

namespace gemlet::cuda {
namespace {

constexpr uint64_t kPartialFloats = 18 * kMiB / sizeof(float);
constexpr int kFewestPartTiles = 4;      // Enough to keep the wide kernel's pipeline busy.
constexpr int kMostParts = 16;           // For warpgroups.
constexpr int kSharedSlackBytes = 2048;  // More than a block has beside the shared memory that it asks for.

// Up to so many rows for each expert on average, few of them need a second narrow block, which reads the weights again.
constexpr int kMostNarrowMean = 12;

int parts_with_room(const BlockArgs& args) {
  return static_cast<int>(kPartialFloats / (static_cast<uint64_t>(args.rows) * args.partial_cols()));
}

int warpgroup_rows(int rows) {
  return *std::ranges::lower_bound(kWarpgroupRows, std::min(rows, kWarpgroupRows.back()));
}

// A fit to timings of Q4_0 on an H200. The busiest multiprocessor sets the time, and takes its blocks in pairs.
double microseconds(const BlockArgs& args, int rows, int parts, int multiprocessors) {
  const int blocks = args.output_blocks({rows, kWarpgroupWeightRows}) * divide_up(args.rows, rows) * parts;
  const int most_blocks = divide_up(blocks, multiprocessors);
  const int pairs = most_blocks / 2;
  const double stages = divide_up(args.cols, parts * kStageCols) * (pairs + 0.6 * (most_blocks % 2));
  const double summing = parts > 1 ? 1.6 + 1.8e-6 * parts * args.rows * args.partial_cols() : 0;
  return stages * (0.37 + 0.004 * rows) + divide_up(most_blocks, 2) * (0.9 + 0.018 * rows) + summing;
}

}  // namespace

uint64_t BlockProducts::workspace_bytes() { return kPaging.footprint(sizeof(float) * kPartialFloats); }

void BlockProducts::multiply(BlockArgs args, Layout layout) {
  const Cut cut = gpu_.queue.card().has_warpgroups ? cut_for_warpgroups(args) : cut_for_wide_blocks(args, layout);
  args.parts = cut.parts;
  if (args.parts > 1) args.partial = partial_.reserve<float>(kPartialFloats);
  launch(args, layout, cut.rows, divide_up(args.rows, cut.rows));
  if (args.parts > 1) sum_parts(args);
}

// Until the card has about two blocks for each multiprocessor.
BlockProducts::Cut BlockProducts::cut_for_wide_blocks(const BlockArgs& args, Layout layout) const {
  const int blocks = args.output_blocks(kWideBlock) * divide_up(args.rows, kWideBlock.rows);
  const int parts = std::min({2 * gpu_.queue.card().multiprocessors / blocks, parts_with_room(args),
                              divide_up(args.cols, layout.tile_cols()) / kFewestPartTiles});
  return {kWideBlock.rows, std::max(1, parts)};
}

BlockProducts::Cut BlockProducts::cut_for_warpgroups(const BlockArgs& args) const {
  const int most_parts = std::max(1, std::min({kMostParts, divide_up(args.cols, kStageCols), parts_with_room(args)}));
  Cut best;
  double least = std::numeric_limits<double>::max();
  for (const int rows : kWarpgroupRows) {
    for (int parts = 1; parts <= most_parts; ++parts) {
      const double time = microseconds(args, rows, parts, gpu_.queue.card().multiprocessors);
      if (time >= least) continue;
      least = time;
      best = {rows, parts};
    }
  }
  return best;
}

// Blocks of warpgroups share a multiprocessor only if there are more of them than of those. A launch that starts early
// would otherwise crowd onto the first that are free.
void BlockProducts::launch(BlockArgs args, Layout layout, int rows, int row_blocks) {
  const Card& card = gpu_.queue.card();
  if (!card.has_warpgroups) {
    return gpu_.queue.launch(wide_product_kernel(layout), dim3(args.output_blocks(kWideBlock), row_blocks, args.parts),
                             args);
  }
  const int output_blocks = args.output_blocks({rows, kWarpgroupWeightRows});
  const bool comes_in_pairs = output_blocks * row_blocks * args.parts > card.multiprocessors;
  Kernel<BlockArgs> kernel = warpgroup_product_kernel(layout, rows);
  kernel.shared_bytes = card.shared_limit / 2 + (comes_in_pairs ? -kSharedSlackBytes : kSharedSlackBytes);
  args.stages = std::min(kMostStages, (kernel.shared_bytes - kSwizzleAlignment) / stage_bytes(rows, layout));
  gpu_.queue.launch(kernel, dim3(output_blocks, row_blocks, args.parts), args);
}

// A plain product's parts are summed in the launch that then adds it to the stream.
void BlockProducts::sum_parts(const BlockArgs& args) {
  const auto& [tiles, out, outputs] = args.targets[0];
  const bool is_plain = args.partial_cols() == outputs && !args.factor.data && !out.is_bf16;
  if (is_plain && outputs <= kWidestUpdate && out.stride % 4 == 0 && reinterpret_cast<uintptr_t>(out.data) % 16 == 0) {
    return row_ops_.add(RowSum{.terms = {args.partial, outputs},
                               .count = args.parts,
                               .out = {static_cast<float*>(out.data), args.rows, outputs, out.stride}});
  }
  gpu_.queue.launch(sum_parts_kernel(), dim3(args.output_blocks(kSummedBlock), args.rows), args);
}

int BlockProducts::batch_rows(int choices, int experts) const {
  if (choices <= kMostNarrowMean * experts) return kNarrowBlock.rows;
  return gpu_.queue.card().has_warpgroups ? warpgroup_rows(choices / experts * 5 / 4) : kWideBlock.rows;
}

void BlockProducts::multiply_batches(const BlockArgs& args, Layout layout, int batch_rows, int batches) {
  if (batch_rows == kNarrowBlock.rows) {
    gpu_.queue.launch(narrow_product_kernel(layout), dim3(args.output_blocks(kNarrowBlock), batches), args);
  } else {
    launch(args, layout, batch_rows, batches);
  }
}

}  // namespace gemlet::cuda
