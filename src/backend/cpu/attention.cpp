#include "backend/cpu/attention.h"

#include <cmath>
#include <cstring>

namespace gemlet::cpu {
namespace {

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

int first_key_seen(const AttentionLayer& layer, int position) {
  return layer.window > 0 ? std::max(0, position - layer.window + 1) : 0;
}

// The most heads of one KV head that fit a kernel call and divide its group evenly.
int heads_per_task(const AttentionLayer& layer) {
  const int group = layer.heads / layer.kv_heads;
  int heads = std::min(group, kMaxQueries);
  while (group % heads != 0) --heads;
  return heads;
}

size_t state_floats(int count, int head_dim) { return round_up(static_cast<size_t>(count) * (head_dim + 2), 16); }

// A state in `memory`, which holds state_floats of them.
SoftmaxState state_at(float* memory, const float* queries, int count, int head_dim) {
  float* highest = memory + static_cast<ptrdiff_t>(count) * head_dim;
  return {count, head_dim, queries, highest, highest + count, memory};
}

}  // namespace

void Attention::begin_step(std::span<const Span> spans) {
  rows_.clear();
  for (int i = 0; i < std::ssize(spans); ++i) {
    const int start = spans[i].first_position;
    for (int row = 0; row < spans[i].rows; ++row) rows_.push_back({start + row, i, start, start + spans[i].rows});
  }
  for (Angles& angles : angles_) angles.current = false;
}

void Attention::discard_workspace() {
  angles_.clear();
  partials_.discard();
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

size_t Attention::offset_in(const KvRows& rows, const AttentionLayer& layer, int kv_head, int index) const {
  return (static_cast<size_t>(kv_head) * rows.capacity + index) * layer.head_dim * workers_.kernels.kv_value_bytes;
}

void Attention::stage_keys(const AttentionLayer& layer, int first_row, Tensor keys, Norm key_norm, Tensor values,
                           std::optional<Norm> value_norm) {
  const Kernels& kernels = workers_.kernels;
  const float* angles = angles_for(layer);
  workers_.for_each_row(keys.rows, 2 * keys.cols, [&](int row, int thread) {
    auto* head = workers_.scratch<float>(thread);
    for (int kv_head = 0; kv_head < layer.kv_heads; ++kv_head) {
      const int col = kv_head * layer.head_dim;
      const size_t offset = offset_in(layer.in_flight, layer, kv_head, first_row + row);
      kernels.normalize(keys.row(row) + col, key_norm.weight, key_norm.epsilon, layer.head_dim, head);
      rotate(head, layer, angles, first_row + row);
      kernels.to_cache_type(head, layer.head_dim, layer.in_flight.keys + offset);

      const float* value = values.row(row) + col;
      if (value_norm) kernels.normalize(value, value_norm->weight, value_norm->epsilon, layer.head_dim, head);
      kernels.to_cache_type(value_norm ? head : value, layer.head_dim, layer.in_flight.values + offset);
    }
  });
}

void Attention::commit_keys(const AttentionLayer& layer) {
  const size_t bytes = static_cast<size_t>(layer.head_dim) * workers_.kernels.kv_value_bytes;
  workers_.for_each_row(static_cast<int>(rows_.size()), layer.kv_heads * layer.head_dim,
                        [&](int index, int /*thread*/) {
                          const Row& row = rows_[index];
                          const KvRows& cache = layer.caches[row.span];
                          if (row.position + cache.capacity < row.span_end)
                            return;  // A later row takes its place in the ring.
                          for (int kv_head = 0; kv_head < layer.kv_heads; ++kv_head) {
                            const size_t from = offset_in(layer.in_flight, layer, kv_head, index);
                            const size_t to = offset_in(cache, layer, kv_head, row.position % cache.capacity);
                            std::memcpy(cache.keys + to, layer.in_flight.keys + from, bytes);
                            std::memcpy(cache.values + to, layer.in_flight.values + from, bytes);
                          }
                        });
}

void Attention::attend(const AttentionLayer& layer, int first_row, Tensor queries, Norm query_norm, Tensor out) {
  const float* angles = angles_for(layer);
  workers_.for_each_row(queries.rows, queries.cols, [&](int row, int /*thread*/) {
    for (float* head = queries.row(row); head != queries.row(row) + queries.cols; head += layer.head_dim) {
      workers_.kernels.normalize(head, query_norm.weight, query_norm.epsilon, layer.head_dim, head);
      rotate(head, layer, angles, first_row + row);
    }
  });
  tasks_.clear();
  if (queries.rows <= kMaxDecodeRows) {
    attend_in_splits(layer, first_row, queries, out);
  } else {
    attend_in_tiles(layer, first_row, queries, out);
  }
}

// Few rows have little to share out but their keys. The cuts depend on a row's position alone, and the parts are merged
// in order, so neither the threads nor the other rows change its result.
void Attention::attend_in_splits(const AttentionLayer& layer, int first_row, Tensor queries, Tensor out) {
  const int heads = heads_per_task(layer);
  const size_t floats = state_floats(heads, layer.head_dim);
  for (int row = first_row; row < first_row + queries.rows; ++row) {
    const int first_key = first_key_seen(layer, rows_[row].position);
    const int end_key = rows_[row].position + 1;
    int length = kKeysPerBlock;
    while ((end_key - first_key) / length + 2 > kMaxSplits) length *= 2;
    for (int head = 0; head < layer.heads; head += heads) {
      for (int cut = round_down(first_key, length); cut < end_key; cut += length) {
        tasks_.push_back({{row, 1}, head, heads, std::max(cut, first_key), std::min(cut + length, end_key)});
      }
    }
  }

  auto* partials = partials_.reserve<float>(floats * tasks_.size());
  const auto state_of = [&](size_t i) {
    const float* own =
        queries.row(tasks_[i].rows.first - first_row) + static_cast<ptrdiff_t>(tasks_[i].first_head) * layer.head_dim;
    return state_at(partials + floats * i, own, heads, layer.head_dim);
  };
  workers_.pool.for_each(static_cast<int>(tasks_.size()),
                         [&](int i, int /*thread*/) { run(layer, tasks_[i], state_of(i)); });

  // The first split of each run of heads merges the rest.
  workers_.for_each_row(static_cast<int>(tasks_.size()), heads * layer.head_dim, [&](int first, int /*thread*/) {
    const Task& task = tasks_[first];
    const int position = rows_[task.rows.first].position;
    if (task.first_key != first_key_seen(layer, position)) return;
    int last = first;
    while (tasks_[last].end_key <= position) ++last;
    for (ptrdiff_t head = 0; head < heads; ++head) {
      float highest = kNoScore;
      for (int i = first; i <= last; ++i) highest = std::max(highest, state_of(i).highest[head]);
      float fades[kMaxSplits];
      float total = 0;
      for (int i = first; i <= last; ++i) {
        fades[i - first] = std::exp(state_of(i).highest[head] - highest);
        total += state_of(i).total[head] * fades[i - first];
      }
      float* result = out.row(task.rows.first - first_row) + (task.first_head + head) * layer.head_dim;
      std::fill_n(result, layer.head_dim, 0.0F);
      for (int i = first; i <= last; ++i) {
        workers_.kernels.add_scaled(state_of(i).weighted + head * layer.head_dim, fades[i - first] / total,
                                    layer.head_dim, result);
      }
    }
  });
}

// Neighbouring rows of a prompt see nearly the same keys, so a tile of them goes through those together.
void Attention::attend_in_tiles(const AttentionLayer& layer, int first_row, Tensor queries, Tensor out) {
  const int heads = heads_per_task(layer);
  for (int head = 0; head < layer.heads; head += heads) {
    for (int row = first_row; row < first_row + queries.rows; row += tasks_.back().rows.count) {
      const int position = rows_[row].position;
      const int count = std::min({kMaxQueries / heads, first_row + queries.rows - row, rows_[row].span_end - position});
      tasks_.push_back({{row, count}, head, heads, first_key_seen(layer, position), position + count});
    }
  }

  workers_.pool.for_each(static_cast<int>(tasks_.size()), [&](int i, int thread) {
    const Task& task = tasks_[i];
    const RowRange rows{task.rows.first - first_row, task.rows.count};
    const int width = heads * layer.head_dim;
    const Tensor from = queries.slice(rows).columns(task.first_head * layer.head_dim, width);
    const Tensor to = out.slice(rows).columns(task.first_head * layer.head_dim, width);
    const Tensor packed{workers_.scratch<float>(thread), rows.count, width, width};
    for (int row = 0; row < rows.count; ++row) std::copy_n(from.row(row), width, packed.row(row));

    const SoftmaxState state = state_at(packed.row(rows.count), packed.data, rows.count * heads, layer.head_dim);
    run(layer, task, state);
    for (int q = 0; q < state.count; ++q) {
      const float* weighted = state.weighted + static_cast<ptrdiff_t>(q) * layer.head_dim;
      const float inverse = 1 / state.total[q];
      std::transform(weighted, weighted + layer.head_dim,
                     to.row(q / heads) + static_cast<ptrdiff_t>(q % heads) * layer.head_dim,
                     [inverse](float value) { return value * inverse; });
    }
  });
}

void Attention::run(const AttentionLayer& layer, const Task& task, const SoftmaxState& state) const {
  std::fill_n(state.highest, state.count, kNoScore);
  std::fill_n(state.total, state.count, 0.0F);
  std::fill_n(state.weighted, state.count * state.head_dim, 0.0F);

  const Row& row = rows_[task.rows.first];
  const KvRows& cache = layer.caches[row.span];
  const int kv_head = task.first_head / (layer.heads / layer.kv_heads);
  int slot = task.first_key % cache.capacity;
  KeyBlock block;
  for (int first = task.first_key; first < task.end_key; first += kKeysPerBlock) {
    block.count = std::min(kKeysPerBlock, task.end_key - first);
    for (int i = 0; i < block.count; ++i, slot = slot + 1 == cache.capacity ? 0 : slot + 1) {
      const bool in_flight = first + i >= row.span_start;
      const KvRows& source = in_flight ? layer.in_flight : cache;
      const size_t offset =
          offset_in(source, layer, kv_head, in_flight ? task.rows.first + first + i - row.position : slot);
      block.keys[i] = source.keys + offset;
      block.values[i] = source.values + offset;
    }
    for (int q = 0; q < state.count; ++q) {
      const int position = row.position + q / task.heads;
      block.first_seen[q] = first_key_seen(layer, position) - first;
      block.end_seen[q] = position + 1 - first;
    }
    workers_.kernels.attend(state, block);
  }
}

}  // namespace gemlet::cpu
