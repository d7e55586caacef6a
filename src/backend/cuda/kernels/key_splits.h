// How the attention of a short step is shared among blocks.
#pragma once

#include "backend/cuda/kernels/attention.h"

namespace gemlet::cuda {

// The keys of one row. Each has a place, which is its position, or in a sliding layer that modulo the window's whole
// runs. Places come in runs, and the splits take the runs in turn. So a key never moves, and a row's sums depend on its
// position alone.
class KeySplits {
 public:
  constexpr KeySplits(const HeadShape& shape, int position, int most_splits)
      : position_(position),
        first_key_(shape.first_visible(position)),
        run_bits_(step_run_bits(shape.head_dim)),
        period_(shape.window > 0 ? runs_for(shape.window) << run_bits_ : kEndless),
        lap_start_(position < period_ ? 0 : round_down(position, period_)),
        places_(std::min(position + 1, period_)),
        most_splits_(most_splits) {}

  // For a listed bunch, whose keys from the first to the last simply follow one another.
  constexpr KeySplits(const HeadShape& shape, int first_key, int last_key, int most_splits)
      : position_(last_key),
        first_key_(first_key),
        run_bits_(step_run_bits(shape.head_dim)),
        period_(kEndless),
        lap_start_(first_key),
        places_(last_key + 1 - first_key),
        most_splits_(most_splits) {}

  static constexpr int most_in_layer(const HeadShape& shape, int most_splits) {
    return KeySplits(shape, kEndless - 1, most_splits).count();
  }

  constexpr int places() const { return places_; }
  constexpr int stride() const { return most_splits_ << run_bits_; }  // From one run of a split to its next.
  constexpr int count() const { return std::min(runs_for(places()), most_splits_); }

  // For a key less than a window before or after the row's own.
  constexpr int place_of(int key) const {
    const int place = key - lap_start_;
    return place < 0 ? place + period_ : place < period_ ? place : place - period_;
  }
  constexpr int split_of(int key) const { return (place_of(key) >> run_bits_) % most_splits_; }

  // Negative if the row sees none there.
  constexpr int key_at(int place) const {
    const int key = lap_start_ + place - (lap_start_ + place > position_ ? period_ : 0);
    return key >= first_key_ ? key : -1;
  }

 private:
  static constexpr int kEndless = 1 << 30;

  constexpr int runs_for(int keys) const { return ((keys - 1) >> run_bits_) + 1; }

  int position_;
  int first_key_;
  int run_bits_;  // A GPU divides slowly.
  int period_;
  int lap_start_;  // The last key that has place 0.
  int places_;
  int most_splits_;
};

// A bunch is a few neighbouring rows of one span. They see the same keys in every split but the one or two seams, which
// hold the keys of its later rows. So one block reads a split for the whole bunch, and a seam has a block for each row.
struct BunchTask {
  int split = 0;
  int first_row = 0;  // In the bunch.
  int rows = 0;       // None, if the block has nothing to do.
};

// How many rows have room in a block's sets of queries.
constexpr int rows_in_sets(const HeadShape& shape, int sets) {
  return sets * std::max(1, kStepHeadsPerBlock / shape.group());
}

// For a launch whose rows are all of one span. A window that is no multiple of a run would have two more seams.
constexpr int most_bunch_rows(const HeadShape& shape, int sets) {
  if (shape.window % step_run_keys(shape.head_dim) != 0) return 1;
  return std::min(rows_in_sets(shape, sets), kMaxDecodeRows);
}

// These are numbered first, and then comes one for each split.
constexpr int seam_blocks(int bunch_rows) { return 2 * (bunch_rows - 1); }

// `position` is that of the first of the bunch's `rows`, which are fewer than `args.bunch_rows` in the last bunch.
constexpr BunchTask task_of_block(const StepAttentionArgs& args, int position, int rows, int block) {
  BunchTask task{.split = block - seam_blocks(args.bunch_rows), .rows = 1};
  if (rows > 1) {
    const KeySplits splits(args.shape, position, args.most_splits);
    const int seams[2] = {splits.split_of(position + 1), splits.split_of(position + rows - 1)};
    if (task.split >= 0) {
      if (task.split != seams[0] && task.split != seams[1]) task.rows = rows;
    } else if (1 + block / 2 < rows && (block % 2 == 0 || seams[1] != seams[0])) {
      task = {block % 2 == 0 ? seams[0] : seams[1], 1 + block / 2, 1};
    }
  }
  const int count = KeySplits(args.shape, position + task.first_row, args.most_splits).count();
  return task.split >= 0 && task.split < count ? task : BunchTask{};
}

}  // namespace gemlet::cuda
