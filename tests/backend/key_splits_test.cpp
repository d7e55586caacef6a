// The arithmetic that shares a step's keys among a GPU's blocks, which needs no GPU.
#include "backend/cuda/kernels/key_splits.h"

#include <gtest/gtest.h>
#include <rapidcheck/gtest.h>

#include <map>
#include <numeric>

namespace gemlet::cuda {
namespace {

using KeysBySplit = std::map<int, std::vector<int>>;  // By place, with -1 for an empty one.

std::vector<int> keys_in(const StepAttentionArgs& args, int position, int split) {
  const KeySplits splits(args.shape, position, args.most_splits);
  const int run = step_run_keys(args.shape.head_dim);
  std::vector<int> keys;
  for (int first = split * run; first < splits.places(); first += args.most_splits * run) {
    for (int place = first; place < first + run; ++place) keys.push_back(splits.key_at(place));
  }
  return keys;
}

// What the blocks of one bunch read for each of its rows.
std::vector<KeysBySplit> read_bunch(const StepAttentionArgs& args, int position, int rows) {
  std::vector<KeysBySplit> read(rows);
  for (int block = 0; block < seam_blocks(args.bunch_rows) + args.most_splits; ++block) {
    const BunchTask task = task_of_block(args, position, rows, block);
    for (int row = task.first_row; row < task.first_row + task.rows; ++row) {
      RC_ASSERT(read.at(row).emplace(task.split, keys_in(args, position + task.first_row, task.split)).second);
    }
  }
  return read;
}

StepAttentionArgs any_launch() {
  StepAttentionArgs args{.shape = {.heads = *rc::gen::element(1, 2, 3, 4, 8, 16),
                                   .kv_heads = 1,
                                   .head_dim = *rc::gen::element(256, 512),
                                   .window = *rc::gen::element(0, 3, 64, 70, 128, 512, 1024, 1025)},
                         .most_splits = *rc::gen::element(1, 2, 4, 16, 66)};
  args.bunch_rows = most_bunch_rows(args.shape, *rc::gen::element(1, 2, 4));
  return args;
}

// Mostly near the end of a run.
int any_position() {
  const int runs = *rc::gen::resize(rc::kNominalSize, rc::gen::inRange(0, 80));
  return std::max(0, 32 * runs - *rc::gen::resize(rc::kNominalSize, rc::gen::inRange(0, 12)));
}

RC_GTEST_PROP(KeySplits, ARowAloneReadsEachKeyInItsWindowOnce, ()) {
  const StepAttentionArgs args = any_launch();
  const int position = any_position();
  const KeysBySplit read = read_bunch(args, position, 1)[0];
  std::vector<int> keys;
  for (const auto& [split, in_split] : read) {
    RC_ASSERT(std::ranges::max(in_split) >= 0);
    std::ranges::copy_if(in_split, std::back_inserter(keys), [](int key) { return key >= 0; });
  }
  std::ranges::sort(keys);
  std::vector<int> expected(args.shape.window > 0 ? std::min(position + 1, args.shape.window) : position + 1);
  std::iota(expected.begin(), expected.end(), position + 1 - std::ssize(expected));
  RC_ASSERT(keys == expected);
}

RC_GTEST_PROP(KeySplits, ARowOfABunchReadsTheSameKeysInTheSamePlacesAsAlone, ()) {
  const StepAttentionArgs args = any_launch();
  const int position = any_position();
  for (int rows = 2; rows <= args.bunch_rows; ++rows) {
    const std::vector<KeysBySplit> read = read_bunch(args, position, rows);
    for (int row = 0; row < rows; ++row) RC_ASSERT(read[row] == read_bunch(args, position + row, 1)[0]);
  }
}

TEST(KeySplits, FourRowsOfAPairOfHeadsShareAllButTheirSeam) {
  const HeadShape shape{.heads = 32, .kv_heads = 16, .head_dim = 256, .window = 1024};
  const StepAttentionArgs args{.shape = shape, .bunch_rows = most_bunch_rows(shape, 1), .most_splits = 16};
  std::map<int, int> blocks_by_rows;
  for (int block = 0; block < seam_blocks(4) + 16; ++block) ++blocks_by_rows[task_of_block(args, 4100, 4, block).rows];
  EXPECT_EQ(blocks_by_rows, (std::map<int, int>{{0, 3}, {1, 4}, {4, 15}}));
}

}  // namespace
}  // namespace gemlet::cuda
