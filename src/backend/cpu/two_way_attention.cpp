#include "backend/cpu/two_way_attention.h"

#include "backend/cpu/tower_kernels.h"

namespace gemlet::cpu {
namespace {

constexpr int kShortestMeanSpan = 32;
constexpr int kLongestSpan = kAttendScratchBytes / sizeof(float);  // The plain kernel keeps all its scores.
constexpr int kColumnsAtOnce = 16;                                 // A cache line of each row.
static_assert(sizeof(float) * kColumnsAtOnce * kLongestSpan <= Workers::kThreadScratchBytes);

}  // namespace

// Floats, and the two packed forms, which with their padding are no larger.
uint64_t TwoWayAttention::workspace_bytes(int rows, int key_cols) { return 3 * sizeof(float) * rows * key_cols; }

void TwoWayAttention::begin_step(std::span<const Span> spans) {
  spans_.clear();
  value_offsets_.assign(1, 0);
  for (const Span& span : spans) {
    spans_.push_back({spans_.empty() ? 0 : spans_.back().end(), span.rows});
    value_offsets_.push_back(value_offsets_.back() + workers_.kernels.towers->packed_bytes(span.rows));
  }
}

bool TwoWayAttention::takes(const AttentionLayer& layer) const {
  if (!layer.two_way || layer.format.key_weight) return false;
  return spans_.back().end() >= kShortestMeanSpan * std::ssize(spans_) && spans_.back().end() <= kLongestSpan;
}

void TwoWayAttention::begin_layer(const AttentionLayer& layer) {
  layer_ = layer;
  const int rows = spans_.back().end();
  const int cols = layer.kv_heads * layer.head_dim;
  const size_t float_bytes = sizeof(float) * rows * cols;
  const size_t key_bytes = workers_.kernels.towers->packed_bytes(layer.head_dim) * layer.kv_heads * rows;
  auto* memory = workspace_.reserve<uint8_t>(float_bytes + key_bytes + value_offsets_.back() * cols);
  values_ = {reinterpret_cast<float*>(memory), rows, cols, cols};
  keys_ = memory + float_bytes;
  packed_values_ = keys_ + key_bytes;
  values_are_packed_ = false;
}

uint8_t* TwoWayAttention::key_at(int kv_head, int row) const {
  return keys_ +
         workers_.kernels.towers->packed_bytes(layer_.head_dim) * (static_cast<size_t>(kv_head) * values_.rows + row);
}

uint8_t* TwoWayAttention::value_column(int span, int col) const {
  return packed_values_ + value_offsets_[span] * values_.cols + (value_offsets_[span + 1] - value_offsets_[span]) * col;
}

void TwoWayAttention::store(const float* key, const float* value, int kv_head, int row) const {
  workers_.kernels.towers->pack(key, layer_.head_dim, key_at(kv_head, row));
  std::copy_n(value, layer_.head_dim, values_.row(row) + static_cast<ptrdiff_t>(kv_head) * layer_.head_dim);
}

void TwoWayAttention::pack_values() {
  const int tasks_per_span = values_.cols / kColumnsAtOnce;
  workers_.pool.for_each(static_cast<int>(spans_.size()) * tasks_per_span, [&](int task, int thread) {
    const int span = task / tasks_per_span;
    const int first = task % tasks_per_span * kColumnsAtOnce;
    const Tensor own = values_.slice(spans_[span]).columns(first, kColumnsAtOnce);
    const Tensor turned{workers_.scratch<float>(thread), kColumnsAtOnce, own.rows, own.rows};
    for (int row = 0; row < own.rows; ++row) {
      for (int i = 0; i < kColumnsAtOnce; ++i) turned.row(i)[row] = own.row(row)[i];
    }
    for (int i = 0; i < kColumnsAtOnce; ++i) {
      workers_.kernels.towers->pack(turned.row(i), own.rows, value_column(span, first + i));
    }
  });
  values_are_packed_ = true;
}

void TwoWayAttention::attend(int first_row, Tensor queries, Tensor out) {
  if (!values_are_packed_) pack_values();
  tasks_.clear();
  for (int span = 0; span < std::ssize(spans_); ++span) {
    const int end = std::min(spans_[span].end(), first_row + queries.rows);
    for (int head = 0; head < layer_.heads; ++head) {
      for (int row = std::max(spans_[span].first, first_row); row < end; row += kQueriesPerCall) {
        tasks_.push_back({span, head, {row, std::min(kQueriesPerCall, end - row)}});
      }
    }
  }
  const int head_dim = layer_.head_dim;
  workers_.pool.for_each(static_cast<int>(tasks_.size()), [&](int index, int thread) {
    const Task& task = tasks_[index];
    const RowRange span = spans_[task.span];
    const RowRange rows{task.rows.first - first_row, task.rows.count};
    const Tensor given = queries.slice(rows).columns(task.head * head_dim, head_dim);
    const Tensor results = out.slice(rows).columns(task.head * head_dim, head_dim);
    for (int row = 0; row < rows.count; ++row) std::copy_n(given.row(row), head_dim, results.row(row));
    const int kv_head = task.head / (layer_.heads / layer_.kv_heads);
    workers_.kernels.towers->attend({.queries = results.data,
                                     .stride = results.stride,
                                     .count = rows.count,
                                     .keys = {key_at(kv_head, span.first), span.count, head_dim},
                                     .values = {value_column(task.span, kv_head * head_dim), head_dim, span.count},
                                     .window = layer_.window,
                                     .first_position = task.rows.first - span.first},
                                    workers_.scratch<uint8_t>(thread));
  });
}

}  // namespace gemlet::cpu
