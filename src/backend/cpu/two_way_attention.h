#pragma once

#include <vector>

#include "backend/cpu/workers.h"
#include "backend/operands.h"

namespace gemlet::cpu {

// Attention in a two-way layer, by the towers' kernel, which is nearly twice as fast as the one that reads a cache. It
// keeps the step's keys and values itself, as that kernel wants them.
class TwoWayAttention {
 public:
  explicit TwoWayAttention(Workers& workers) : workers_(workers) {}

  // For a step of so many rows, with so many values in a row of keys.
  static uint64_t workspace_bytes(int rows, int key_cols);
  void discard_workspace() { workspace_.discard(); }

  void begin_step(std::span<const Span> spans);

  // Not in a step of very short spans, whose packed values would be mostly padding.
  bool takes(const AttentionLayer& layer) const;

  // Once for each layer, `begin_layer`; then `store` for every finished head, from any thread; then `attend`, with
  // finished queries, for the step's rows from `first_row`.
  void begin_layer(const AttentionLayer& layer);
  void store(const float* key, const float* value, int kv_head, int row) const;
  void attend(int first_row, Tensor queries, Tensor out);

 private:
  // Some queries of one head and one span.
  struct Task {
    int span;
    int head;
    RowRange rows;
  };

  uint8_t* key_at(int kv_head, int row) const;
  uint8_t* value_column(int span, int col) const;
  void pack_values();

  Workers& workers_;
  std::vector<RowRange> spans_;
  std::vector<size_t> value_offsets_;  // In bytes, for each span and then for the end: those of one packed column.
  AttentionLayer layer_;
  Workspace workspace_;
  Tensor values_;                     // [rows, kv_heads * head_dim], until they are packed.
  uint8_t* keys_ = nullptr;           // [kv_heads, rows] packed heads.
  uint8_t* packed_values_ = nullptr;  // For each span, [kv_heads * head_dim] packed columns.
  bool values_are_packed_ = false;
  std::vector<Task> tasks_;
};

}  // namespace gemlet::cpu
