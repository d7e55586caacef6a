#include "backend/cpu/attention.h"

#include <cmath>

#include "backend/cpu/head_layout.h"

namespace gemlet::cpu {
namespace {

// The kernels sum weights by lane, so a key must have the same lane whichever key its task begins with.
constexpr int kWidestVector = 16;

static_assert(kKvBlockTokens == kKeysPerBlock);

void rotate(float* head, const AttentionLayer& layer, const float* angles, int row) {
  const int pairs = layer.rope.pairs;
  const float* cosines = angles + static_cast<ptrdiff_t>(row) * 2 * pairs;
  const float* sines = cosines + pairs;
  float* partners = head + layer.head_dim / 2;
  for (int n = 0; n < pairs; ++n) {
    const float u = head[n];
    const float w = partners[n];
    head[n] = u * cosines[n] - w * sines[n];
    partners[n] = w * cosines[n] + u * sines[n];
  }
}

// The most heads of one KV head that fit a kernel call and divide its group evenly.
int heads_per_task(const AttentionLayer& layer) {
  const int group = layer.heads / layer.kv_heads;
  int heads = std::min(group, kMaxQueries);
  while (group % heads != 0) --heads;
  return heads;
}

size_t state_floats(int count, int head_dim) { return round_up(static_cast<size_t>(count) * (head_dim + 2), 16); }

// A state in `memory`, which holds state_floats. It has no queries yet.
SoftmaxState state_at(float* memory, int count, int head_dim) {
  float* highest = memory + static_cast<ptrdiff_t>(count) * head_dim;
  return {count, head_dim, nullptr, highest, highest + count, memory};
}

// Some columns of some rows, one row after another.
const float* packed(Tensor from, float* room) {
  if (from.rows == 1) return from.data;
  for (ptrdiff_t row = 0; row < from.rows; ++row)
    std::copy_n(from.row(static_cast<int>(row)), from.cols, room + row * from.cols);
  return room;
}

// Joins what each part found for its queries, in order. `out` has a row for each row of those, and only their heads.
void merge(const Kernels& kernels, const HeadLayout& layout, std::span<const SoftmaxState> parts, Tensor out) {
  const int head_dim = parts.front().head_dim;
  const int heads = out.cols / head_dim;
  for (int q = 0; q < parts.front().count; ++q) {
    float highest = kNoScore;
    for (const SoftmaxState& part : parts) highest = std::max(highest, part.highest[q]);
    float fades[Attention::kMaxSplits];
    float total = 0;
    for (size_t i = 0; i < parts.size(); ++i) {
      fades[i] = std::exp(parts[i].highest[q] - highest);
      total += parts[i].total[q] * fades[i];
    }
    float* result = out.row(q / heads) + static_cast<ptrdiff_t>(q % heads) * head_dim;
    std::fill_n(result, head_dim, 0.0F);
    for (size_t i = 0; i < parts.size(); ++i) {
      kernels.add_scaled(parts[i].weighted + static_cast<ptrdiff_t>(q) * head_dim, fades[i] / total, head_dim, result);
    }
    layout.restore_result(result);
  }
}

}  // namespace

void Attention::begin_step(std::span<const Span> spans) {
  rows_.clear();
  blocks_.clear();
  for (int i = 0; i < std::ssize(spans); ++i) {
    const auto& [start, rows, has_keys, tables] = spans[i];
    for (int row = 0; row < rows; ++row) rows_.push_back({start + row, i, start, start + rows, has_keys});
    for (const BlockTable& table : tables) blocks_.insert(blocks_.end(), table.blocks.begin(), table.blocks.end());
  }
  spans_.assign(spans.begin(), spans.end());
  for (size_t first = 0; Span & span : spans_) {
    for (BlockTable& table : span.tables) {
      table.blocks = std::span(blocks_).subspan(first, table.blocks.size());
      first += table.blocks.size();
    }
  }
  for (Angles& angles : angles_) angles.current = false;
  two_way_.begin_step(spans);
}

void Attention::discard_workspace() {
  angles_.clear();
  partials_.discard();
  two_way_.discard_workspace();
}

const float* Attention::angles_for(const AttentionLayer& layer) {
  auto found = std::ranges::find_if(angles_, [&](const Angles& angles) {
    return angles.rope.base == layer.rope.base && angles.rope.pairs == layer.rope.pairs &&
           angles.head_dim == layer.head_dim;
  });
  Angles& angles = found != angles_.end() ? *found : angles_.emplace_back(Angles{layer.rope, layer.head_dim});
  if (angles.current) return angles.table;

  // In float32 like the reference, whose rounding is part of what the model was trained with.
  const int pairs = layer.rope.pairs;
  auto* frequencies = angles.memory.reserve<float>((2 * rows_.size() + 1) * pairs);
  for (int n = 0; n < pairs; ++n) {
    frequencies[n] = 1 / std::pow(layer.rope.base, static_cast<float>(2 * n) / static_cast<float>(layer.head_dim));
  }
  float* table = frequencies + pairs;
  workers_.for_each_row(static_cast<int>(rows_.size()), 16 * pairs, [&](int row, int /*thread*/) {
    float* cosines = table + static_cast<ptrdiff_t>(row) * 2 * pairs;
    for (int n = 0; n < pairs; ++n) {
      const float angle = static_cast<float>(rows_[row].position) * frequencies[n];
      cosines[n] = std::cos(angle);
      cosines[pairs + n] = std::sin(angle);
    }
  });
  angles.current = true;
  return angles.table = table;
}

void Attention::stage_keys(const AttentionLayer& layer, int first_row, Tensor keys, Norm key_norm, Tensor values,
                           std::optional<Norm> value_norm) {
  const Kernels& kernels = workers_.kernels;
  const HeadLayout layout(layer, kernels);
  const float* angles = angles_for(layer);
  const bool is_packed = two_way_.takes(layer);
  if (is_packed && first_row == 0) two_way_.begin_layer(layer);
  workers_.for_each_row(keys.rows, 2 * keys.cols, [&](int row, int thread) {
    auto* key = workers_.scratch<float>(thread);
    float* value = key + layer.head_dim;
    for (int kv_head = 0; kv_head < layer.kv_heads; ++kv_head) {
      const int col = kv_head * layer.head_dim;
      kernels.normalize(keys.row(row) + col, key_norm.weight, key_norm.epsilon, layer.head_dim, key);
      rotate(key, layer, angles, first_row + row);
      std::copy_n(values.row(row) + col, layer.head_dim, value);
      if (value_norm) kernels.normalize(value, value_norm->weight, value_norm->epsilon, layer.head_dim, value);
      if (is_packed) {
        two_way_.store(key, value, kv_head, first_row + row);
      } else {
        layout.store(key, value, layer.in_flight, kv_head, first_row + row);
      }
    }
  });
}

void Attention::commit_keys(const AttentionLayer& layer) {
  const HeadLayout layout(layer, workers_.kernels);
  const int rows = static_cast<int>(rows_.size());
  workers_.for_each_row(rows, layer.kv_heads * layer.head_dim, [&](int index, int /*thread*/) {
    const Row& row = rows_[index];
    const BlockTable& table = spans_[row.span].tables[kv_kind(layer.window)];
    if (row.position < table.first_stored) return;
    const KvRows block = layer.place.in(table.block_of(row.position));
    for (int kv_head = 0; kv_head < layer.kv_heads; ++kv_head) {
      layout.copy(layer.in_flight, index, block, row.position % kKvBlockTokens, kv_head);
    }
  });
}

void Attention::attend(const AttentionLayer& layer, int first_row, Tensor queries, Norm query_norm, Tensor out) {
  const HeadLayout layout(layer, workers_.kernels);
  const float* angles = angles_for(layer);
  workers_.for_each_row(queries.rows, queries.cols, [&](int row, int /*thread*/) {
    for (float* head = queries.row(row); head != queries.row(row) + queries.cols; head += layer.head_dim) {
      workers_.kernels.normalize(head, query_norm.weight, query_norm.epsilon, layer.head_dim, head);
      rotate(head, layer, angles, first_row + row);
      layout.adapt_query(head);
    }
  });
  tasks_.clear();
  if (two_way_.takes(layer)) {
    two_way_.attend(first_row, queries, out);
  } else if (queries.rows <= kMaxDecodeRows) {
    attend_in_splits(layer, first_row, queries, out);
  } else {
    attend_in_tiles(layer, first_row, queries, out);
  }
}

// What any of some rows of one span sees.
Attention::Keys Attention::keys_seen(const AttentionLayer& layer, RowRange rows) const {
  const Row& first = rows_[rows.first];
  int end_row = first.has_key ? rows.end() : rows.first;
  for (const RowRange& block : layer.blocks) {
    if (block.first < end_row && end_row < block.end()) end_row = block.end();
  }
  if (layer.two_way) {
    const int span_end_row = rows.first + first.span_end - first.position;
    end_row = layer.window > 0 ? std::min(end_row + layer.window - 1, span_end_row) : span_end_row;
  }
  const int earlier = first.has_key ? layer.window - 1 : layer.window + 1;
  return {layer.window > 0 ? std::max(0, first.position - earlier) : 0, first.position + end_row - rows.first};
}

// Long enough that kMaxSplits cover the keys of this row and of any that share its task.
int Attention::split_length(const AttentionLayer& layer, int row) const {
  const Keys keys = keys_seen(layer, {row, 1});
  int length = kKeysPerBlock;
  while ((keys.end - keys.first + kMaxDecodeRows) / length + 2 > kMaxSplits) length *= 2;
  return length;
}

// Few rows have little to share out but their keys. The cuts depend on a row's position alone, and the parts are merged
// in order, so neither the threads nor the other rows change its result. Rows with the same cuts read their keys
// together: one that a row does not see adds exactly nothing to it.
void Attention::attend_in_splits(const AttentionLayer& layer, int first_row, Tensor queries, Tensor out) {
  const int heads = heads_per_task(layer);
  const int end_row = first_row + queries.rows;
  int most_rows = 1;
  for (RowRange rows{first_row, 1}; rows.first < end_row; rows = {rows.end(), 1}) {
    const int length = split_length(layer, rows.first);
    while (rows.end() < end_row && (rows.count + 1) * heads <= kMaxQueries &&
           rows_[rows.end()].span == rows_[rows.first].span && split_length(layer, rows.end()) == length) {
      ++rows.count;
    }
    most_rows = std::max(most_rows, rows.count);
    const Keys keys = keys_seen(layer, rows);
    for (int head = 0; head < layer.heads; head += heads) {
      for (int cut = round_down(keys.first, length); cut < keys.end; cut += length) {
        tasks_.push_back({rows, head, heads, {std::max(cut, keys.first), std::min(cut + length, keys.end)}});
      }
    }
  }

  size_t floats = 0;
  for (const Task& task : tasks_) floats += state_floats(task.rows.count * heads, layer.head_dim);
  auto* memory = partials_.reserve<float>(floats);
  states_.clear();
  for (const Task& task : tasks_) {
    states_.push_back(state_at(memory, task.rows.count * heads, layer.head_dim));
    memory += state_floats(task.rows.count * heads, layer.head_dim);
  }

  const int count = static_cast<int>(tasks_.size());
  workers_.pool.for_each(count, [&](int i, int thread) {
    states_[i].queries = packed(tasks_[i].part_of(queries, first_row, layer), workers_.scratch<float>(thread));
    run(layer, tasks_[i], states_[i]);
  });

  // The first split of each run of rows and heads merges the rest.
  const HeadLayout layout(layer, workers_.kernels);
  workers_.for_each_row(count, most_rows * heads * layer.head_dim, [&](int first, int /*thread*/) {
    const Task& task = tasks_[first];
    const Keys keys = keys_seen(layer, task.rows);
    if (task.keys.first != keys.first) return;
    int last = first;
    while (tasks_[last].keys.end < keys.end) ++last;
    merge(workers_.kernels, layout, {&states_[first], &states_[last] + 1}, task.part_of(out, first_row, layer));
  });
}

// Neighbouring rows of a prompt see nearly the same keys, so a tile of them goes through those together.
void Attention::attend_in_tiles(const AttentionLayer& layer, int first_row, Tensor queries, Tensor out) {
  const int heads = heads_per_task(layer);
  const int end_row = first_row + queries.rows;
  for (int head = 0; head < layer.heads; head += heads) {
    for (int row = first_row; row < end_row; row = tasks_.back().rows.end()) {
      const RowRange rows{row,
                          std::min({kMaxQueries / heads, end_row - row, rows_[row].span_end - rows_[row].position})};
      tasks_.push_back({rows, head, heads, keys_seen(layer, rows)});
    }
  }

  const HeadLayout layout(layer, workers_.kernels);
  workers_.pool.for_each(static_cast<int>(tasks_.size()), [&](int i, int thread) {
    const Task& task = tasks_[i];
    auto* memory = workers_.scratch<float>(thread);
    SoftmaxState state = state_at(memory, task.rows.count * heads, layer.head_dim);
    state.queries = packed(task.part_of(queries, first_row, layer), memory + state_floats(state.count, layer.head_dim));
    run(layer, task, state);
    merge(workers_.kernels, layout, {&state, 1}, task.part_of(out, first_row, layer));
  });
}

void Attention::run(const AttentionLayer& layer, const Task& task, const SoftmaxState& state) const {
  std::fill_n(state.highest, state.count, kNoScore);
  std::fill_n(state.total, state.count, 0.0F);
  std::fill_n(state.weighted, state.count * state.head_dim, 0.0F);
  Keys seen[kMaxQueries];
  for (int i = 0; i < task.rows.count; ++i) {
    std::fill_n(&seen[static_cast<ptrdiff_t>(i) * task.heads], task.heads, keys_seen(layer, {task.rows.first + i, 1}));
  }

  const HeadLayout layout(layer, workers_.kernels);
  const Row& row = rows_[task.rows.first];
  const BlockTable& table = spans_[row.span].tables[kv_kind(layer.window)];
  const int kv_head = task.first_head / (layer.heads / layer.kv_heads);
  const auto locate = [&](int position) {
    if (position >= row.span_start) return std::pair(layer.in_flight, task.rows.first + position - row.position);
    return std::pair(layer.place.in(table.block_of(position)), position % kKvBlockTokens);
  };
  KeyBlock block{.bits = layer.format.bits, .row_bytes = layout.row_bytes()};
  for (int first = round_down(task.keys.first, kWidestVector); first < task.keys.end; first += block.count) {
    block.count = std::min(round_up(first + 1, kKeysPerBlock), task.keys.end) - first;
    for (int i = 0; i < block.count; ++i) {
      // Earlier keys may be gone, and no query sees them.
      const auto [source, index] = locate(std::max(first + i, task.keys.first));
      block.keys[i] = layout.key(source, kv_head, index);
      block.values[i] = layout.value(source, kv_head, index);
    }
    const int last = (row.has_key ? row.span_end : row.span_start) - 1;
    const auto [next_source, next_index] = locate(std::min(first + block.count, last));
    block.next_keys = layout.key(next_source, kv_head, next_index);
    for (int q = 0; q < state.count; ++q) {
      block.first_seen[q] = seen[q].first - first;
      block.end_seen[q] = seen[q].end - first;
    }
    workers_.kernels.attend(state, block);
  }
}

}  // namespace gemlet::cpu
