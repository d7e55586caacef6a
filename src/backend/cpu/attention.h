#pragma once

#include <vector>

#include "backend/cpu/two_way_attention.h"
#include "backend/cpu/workers.h"
#include "backend/operands.h"

namespace gemlet::cpu {

// The attention ops of Backend.
class Attention {
 public:
  // A decode row's keys are shared out in at most this many splits, each with a partial result.
  static constexpr int kMaxSplits = 32;

  explicit Attention(Workers& workers) : workers_(workers) {}

  void begin_step(std::span<const Span> spans);
  void stage_keys(const AttentionLayer& layer, int first_row, Tensor keys, Norm key_norm, Tensor values,
                  std::optional<Norm> value_norm);
  void attend(const AttentionLayer& layer, int first_row, Tensor queries, Norm query_norm, Tensor out);
  void commit_keys(const AttentionLayer& layer);
  void discard_workspace();

 private:
  struct Row {
    int position;
    int span;
    int span_start;  // The position of the span's first row.
    int span_end;
    bool has_key;
  };

  // Positions in [first, end).
  struct Keys {
    int first;
    int end;
  };

  // The cosines and then the sines of each row of the step, for one kind of layer.
  struct Angles {
    Rope rope;
    int head_dim = 0;
    bool current = false;
    Workspace memory;
    const float* table = nullptr;  // [rows, 2, rope.pairs]
  };

  // Some heads of some consecutive rows of one span, all on one KV head, and some of the keys that they see.
  struct Task {
    RowRange rows;
    int first_head;
    int heads;
    Keys keys;

    // Its rows and heads of a tensor that holds the step's rows from `first_row`.
    Tensor part_of(Tensor all, int first_row, const AttentionLayer& layer) const {
      return all.slice({rows.first - first_row, rows.count})
          .columns(first_head * layer.head_dim, heads * layer.head_dim);
    }
  };

  const float* angles_for(const AttentionLayer& layer);
  Keys keys_seen(const AttentionLayer& layer, RowRange rows) const;
  int split_length(const AttentionLayer& layer, int row) const;
  void attend_in_splits(const AttentionLayer& layer, int first_row, Tensor queries, Tensor out);
  void attend_in_tiles(const AttentionLayer& layer, int first_row, Tensor queries, Tensor out);
  void run(const AttentionLayer& layer, const Task& task, const SoftmaxState& state) const;

  Workers& workers_;
  std::vector<Row> rows_;
  std::vector<Span> spans_;
  std::vector<uint8_t*> blocks_;  // Their tables.
  std::vector<Angles> angles_;
  std::vector<Task> tasks_;
  std::vector<SoftmaxState> states_;  // One for each task, in `partials_`.
  Workspace partials_;
  TwoWayAttention two_way_{workers_};
};

}  // namespace gemlet::cpu
