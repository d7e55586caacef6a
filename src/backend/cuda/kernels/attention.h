// The kernels of attention. Keys, values and prepared queries are float16, which their norms keep them well inside.
// A cache of fewer bits is unpacked to that on its way to shared memory.
#pragma once

#include <algorithm>

#include "backend/cuda/kernels/staged_rows.h"
#include "backend/kv_layout.h"

namespace gemlet::cuda {

struct HeadShape {
  int heads = 0;
  int kv_heads = 0;
  int head_dim = 0;
  int window = 0;
  int bits = 16;

  // How many elements a key has of its own: half of them lead each half of the head. It shares the rest, its back, with
  // its value. The row of the two is then the key's front, the back, and the value's front.
  int front = 0;
  int row_bytes = 0;  // From one token to the next.

  constexpr bool is_quantised() const { return bits < 16; }
  constexpr bool is_joined() const { return front < head_dim; }

  // Where an element of a head lies in a cached key, and so in a prepared query.
  constexpr int key_place(int col) const {
    if (col < front / 2 || col >= (head_dim + front) / 2) return col;
    return col < head_dim / 2 ? col + front / 2 : col - (head_dim - front) / 2;
  }

  // The same for a value, and the way back.
  constexpr int value_place(int col) const {
    const int place = key_place(col) - front;
    return place < 0 ? place + head_dim : place;
  }
  constexpr int value_col(int place) const {
    const int back = head_dim - front;
    if (place < back) return place < back / 2 ? place + front / 2 : place + front;
    return place < back + front / 2 ? place - back : place - back / 2;
  }

  constexpr int group() const { return heads / kv_heads; }
  constexpr int first_visible(int position) const {
    return window > 0 && position >= window ? position - window + 1 : 0;
  }

  bool operator==(const HeadShape&) const = default;
};

enum class HeadRole { query, key, value };

// Heads as they leave their projection, and what is still to be done to each.
struct RawHeads {
  HeadRole role = HeadRole::query;
  Tensor x;
  Norm norm;
  bool is_normed = false;
  int turned_pairs = 0;
  float log2_frequency_step = 0;
  const float* back_weight = nullptr;  // What a query takes over from keys that are joined to their values.

  bool operator==(const RawHeads&) const = default;
};

// One row of a step. These and the block tables are in device memory, so that all steps of decoding with as many rows
// have the same launches, whichever sequences they are of.
struct alignas(16) StepRow {
  int position = 0;  // Of its last key. A drafter's row has none of its own, and this is span_position - 1.
  int span_position = 0;
  int full_table = 0;  // Where among the step's blocks those of its sequence would begin, if it held them all.
  int sliding_table = 0;
  int first_stored = 0;  // In the sliding layers.
  int shared_keys = 0;   // In the full layers, those that it reads together with rows of other sequences.
};

// One layer's part of the caches.
struct CachedHeads {
  uint8_t* const* blocks = nullptr;  // All the step's tables, end to end.
  KvPlace place;
  bool is_sliding = false;

  constexpr int table_of(const StepRow& row) const { return is_sliding ? row.sliding_table : row.full_table; }
  constexpr int64_t key_to_value() const { return static_cast<int64_t>(place.values - place.keys); }

  constexpr uint8_t* key(int table, int kv_head, unsigned position, const HeadShape& shape) const {
    const unsigned slot = kv_head * kKvBlockTokens + position % kKvBlockTokens;
    return blocks[table + static_cast<int>(position / kKvBlockTokens)] + place.keys + slot * shape.row_bytes;
  }

  bool operator==(const CachedHeads&) const = default;
};

// Norms, turns and rounds heads. One warp for each head of each row.
struct PrepareArgs {
  RawHeads in;
  HeadShape shape;
  const StepRow* rows = nullptr;
  uint8_t* out = nullptr;  // As in KvRows. If null, each head goes to the first half of its own place.
  int capacity = 0;
  int first_slot = 0;
};
Kernel<PrepareArgs> prepare_kernel(const HeadShape& shape);

// Copies the keys and values of the step's first `count` rows to their caches. One warp for each head of each row.
struct CommitArgs {
  KvRows from;
  CachedHeads to;
  HeadShape shape;
  const StepRow* rows = nullptr;
  int count = 0;
};
Kernel<CommitArgs> commit_kernel(const HeadShape& shape);

// Some rows of one prompt.
struct PromptPiece {
  int end_block = 0;  // In the grid, where the next piece's blocks begin.
  RowRange rows;
  int first_position = 0;   // Of the first query.
  int last_seen_ahead = 0;  // A query before this position sees the keys up to it,
  int reach = 0;            // but none further past its own than this.
  int span_position = 0;    // Keys from here on are in flight,
  int span_row = 0;         // starting at this row.
  int table = 0;

  constexpr int last_visible(int position) const {
    const int ahead = position + reach < last_seen_ahead ? position + reach : last_seen_ahead;
    return ahead > position ? ahead : position;
  }
};

// Attention for the rows of prompts. A piece's queries of one KV head are numbered by row and then by head; the grid is
// [runs of `block_queries` of them, piece after piece; kv_heads].
struct PromptAttentionArgs {
  static constexpr int kMostPieces = 32;

  HeadShape shape;
  Tensor queries;  // Prepared in place.
  Tensor out;
  CachedHeads cache;
  KvRows in_flight;
  uint16_t* rounded = nullptr;  // If given, it gets what `out` gets, as bfloat16 without gaps.
  PromptPiece pieces[kMostPieces];
};
struct PromptAttentionKernel {
  Kernel<PromptAttentionArgs> kernel;
  int block_queries = 0;
};
PromptAttentionKernel prompt_attention_kernel(const HeadShape& shape, int shared_limit);

// How many keys a block takes at a time.
constexpr int step_run_bits(int head_dim) { return head_dim > 256 ? 5 : 6; }
constexpr int step_run_keys(int head_dim) { return 1 << step_run_bits(head_dim); }

constexpr int kStepHeadsPerBlock = 8;

// Rows of a launch that read their keys together: those of one span in order, or any that have the same shared keys.
struct Bunch {
  static constexpr int kMostRows = 15;

  int16_t count = 0;
  int16_t rows[kMostRows] = {};
};

// Attention for short spans, whose keys go straight to the caches. The grid is [seam blocks + splits, kv_heads *
// runs of kStepHeadsPerBlock heads, bunches], in the terms of key_splits.h.
struct StepAttentionArgs {
  HeadShape shape;
  const StepRow* rows = nullptr;
  CachedHeads cache;
  RawHeads queries;
  RawHeads keys;  // If given, those of the same rows, which this launch stores. Each span then has one row.
  RawHeads values;
  Tensor out;
  StagedRows staged;            // If given, it gets what `out` gets.
  uint16_t* rounded = nullptr;  // Likewise, as bfloat16 without gaps.
  int bunch_rows = 1;

  // In a step of many rows, the bunches may be listed instead. Every split then has a block and leaves its sums.
  const Bunch* bunches = nullptr;
  int shared_splits = 0;           // If there are any, shared keys are left to another launch, which has these splits,
  bool is_of_shared_keys = false;  // and this set.

  // The splits leave their sums in `partial`, [rows, heads, most_splits + shared_splits, head_dim + 4], each
  // followed by its highest score and its total weight.
  int most_splits = 0;
  float* partial = nullptr;

  constexpr float* partial_sums(int row, int head, int split) const {
    return partial +
           ((int64_t{row} * shape.heads + head) * (most_splits + shared_splits) + split) * (shape.head_dim + 4);
  }

  bool operator==(const StepAttentionArgs&) const = default;
};
// A block takes 1, 2 or 4 sets of kStepHeadsPerBlock queries.
Kernel<StepAttentionArgs> step_attention_kernel(const HeadShape& shape, int sets, bool is_listed);

// Only stores the keys and values. The grid is [kv_heads, rows].
Kernel<StepAttentionArgs> store_keys_kernel(const HeadShape& shape);

// Joins the splits. The grid is [runs of kMergedCols columns, rows].
constexpr int kMergedCols = 4 * kWarp;
Kernel<StepAttentionArgs> merge_splits_kernel(const StepAttentionArgs& args);

}  // namespace gemlet::cuda
