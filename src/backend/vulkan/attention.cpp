#include "backend/vulkan/attention.h"

#include <algorithm>
#include <bit>
#include <cassert>

#include "backend/kv_layout.h"
#include "base/fail.h"

namespace gemlet::vulkan {

// A layer's keys, or its values.
struct Plane {
  const uint8_t* in_flight;  // For the first row of the op.
  uint32_t place;            // In a block.
  uint32_t head_stride;      // In flight.
  uint32_t row_stride;
};

namespace {

constexpr int kMostSplits = 32;  // As in kv.glsl.
constexpr int kWidestHead = 512;

// lavapipe leaves every loop of a shader, without a word, once they have run 65,535 times together.
constexpr int kMostSoftwareKeys = 16384;

struct HeadArgs {
  Tensor x;
  NormArg norm;
  const RowRecord* rows;
  const float* angles;
  const float* key_weight;
  Plane plane;
  int32_t role;
  int32_t head_dim;
  int32_t pairs;
  int32_t front;
};

struct CommitArgs {
  const RowRecord* rows;
  Plane plane;
  int32_t count;
};

struct SplitArgs {
  Tensor queries;
  NormArg norm;
  const float* angles;
  const RowRecord* rows;
  float* splits;
  uint32_t key_place;
  uint32_t value_place;
  uint32_t row_stride;
  int32_t head_dim;
  int32_t heads_per_kv_head;
  int32_t pairs;
};

struct MergeArgs {
  Tensor result;
  const RowRecord* rows;
  const float* splits;
  int32_t head_dim;
};

int front_of(const AttentionLayer& layer) { return layer.format.key_weight ? joined_key_values(layer.rope.pairs) : 0; }

Plane plane_of(const AttentionLayer& layer, int first_row, bool of_values) {
  const uint32_t front_bytes = kv_bytes(front_of(layer), layer.format.bits, 2);
  const uint32_t row_bytes = front_bytes + kv_bytes(layer.head_dim, layer.format.bits, 2);
  const bool is_apart = of_values && !layer.format.key_weight;
  const uint32_t skipped = of_values ? front_bytes : 0;
  const uint8_t* in_flight = is_apart ? layer.in_flight.values : layer.in_flight.keys;
  return {in_flight ? in_flight + uint64_t{row_bytes} * first_row + skipped : nullptr,
          static_cast<uint32_t>(is_apart ? layer.place.values : layer.place.keys) + skipped,
          row_bytes * layer.in_flight.capacity, row_bytes};
}

void check_head_dim(const AttentionLayer& layer) {
  if (layer.head_dim > kWidestHead || layer.head_dim % 8 != 0) {
    fail(ErrorKind::device, "Vulkan takes heads of up to {} values, in eights, not {}; use --device cpu", kWidestHead,
         layer.head_dim);
  }
}

}  // namespace

struct Attention::AttendArgs {
  Tensor queries;
  Tensor result;
  const RowRecord* rows;
  Plane keys;
  Plane values;
  int32_t head_dim;
  int32_t heads_per_kv_head;
  int32_t heads_per_task;
  int32_t key_count;

  // A workgroup's heads are all of one KV head.
  void share_heads(int most) {
    heads_per_task = std::min(heads_per_kv_head, most);
    while (heads_per_kv_head % heads_per_task != 0) --heads_per_task;
  }
  int head_tasks() const { return queries.cols / head_dim / heads_per_task; }
};

uint64_t Attention::workspace_bytes(const StepSize& step) const {
  const uint64_t split_floats = uint64_t{kMostSplits} * kMaxDecodeRows * (step.widest + step.widest / 16);
  return StepLayout::workspace_bytes(step.rows) + context_.footprint(sizeof(float) * split_floats);
}

void Attention::convert_heads(const AttentionLayer& layer, int first_row, Role role, Tensor x,
                              std::optional<Norm> norm) {
  check_head_dim(layer);
  const StepLayout::View& view = step_.view_of(layer);
  // Keys, values and queries are converted side by side.
  if (role != Role::key && context_.queue.command_count() == staged_at_) context_.queue.overlap_next();
  context_.queue.dispatch(
      {"heads", {layer.format.bits}}, {x.cols / layer.head_dim, x.rows},
      HeadArgs{x, norm, view.sent_rows + first_row, view.angles + ptrdiff_t{2} * layer.rope.pairs * first_row,
               layer.format.key_weight, plane_of(layer, first_row, role == Role::value), static_cast<int32_t>(role),
               layer.head_dim, layer.rope.pairs, front_of(layer)});
  if (role == Role::key || role == Role::value) staged_at_ = context_.queue.command_count();
}

void Attention::stage_keys(const AttentionLayer& layer, int first_row, Tensor keys, Norm key_norm, Tensor values,
                           std::optional<Norm> value_norm) {
  convert_heads(layer, first_row, Role::key, keys, key_norm);
  convert_heads(layer, first_row, Role::value, values, value_norm);
}

void Attention::commit_keys(const AttentionLayer& layer) {
  if (std::ranges::all_of(step_.spans(), [&](RowRange span) { return StepLayout::is_short(span, layer); })) return;
  const RowRecord* rows = step_.view_of(layer).sent_rows;
  const int count = step_.spans().back().end();
  const Groups groups{std::min(count, kMostGroups), layer.kv_heads};
  context_.queue.dispatch({"commit"}, groups, CommitArgs{rows, plane_of(layer, 0, false), count});
  if (layer.format.key_weight) return;
  context_.queue.overlap_next();
  context_.queue.dispatch({"commit"}, groups, CommitArgs{rows, plane_of(layer, 0, true), count});
}

Attention::AttendArgs Attention::arguments(const AttentionLayer& layer, int first_row, Tensor queries, Tensor out) {
  return {queries,
          out,
          step_.view_of(layer).sent_rows + first_row,
          plane_of(layer, first_row, false),
          plane_of(layer, first_row, true),
          layer.head_dim,
          layer.heads / layer.kv_heads};
}

void Attention::attend(const AttentionLayer& layer, int first_row, Tensor queries, Norm query_norm, Tensor out) {
  check_head_dim(layer);
  assert(is_aligned(queries.data) && is_aligned(out.data) && queries.stride % 4 == 0 && out.stride % 4 == 0);
  const bool is_plain = !layer.format.key_weight && layer.format.bits == 16;
  // The kernel for rows that decode can norm and turn plain queries itself, which saves a dispatch.
  const bool defers = is_plain && layer.rope.pairs % 4 == 0 && is_aligned(query_norm.weight);
  if (!defers) convert_heads(layer, first_row, Role::query, queries, query_norm);
  const std::vector<RowRecord>& records = step_.view_of(layer).rows;
  const std::span<const RowRange> spans = step_.spans();
  const int end_row = first_row + queries.rows;
  const auto span_of = [&](int row) { return *std::ranges::upper_bound(spans, row, {}, &RowRange::end); };
  const auto decodes = [&](int row) { return StepLayout::is_short(span_of(row), layer); };

  for (RowRange rows{first_row, 1}; rows.first < end_row; rows = {rows.end(), 1}) {
    const auto own = [&](Tensor all) { return all.slice({rows.first - first_row, rows.count}); };
    if (decodes(rows.first)) {
      while (rows.end() < end_row && rows.count < kMaxDecodeRows && decodes(rows.end())) ++rows.count;
      attend_in_splits(layer, rows.first, own(queries), defers ? std::optional(query_norm) : std::nullopt, own(out));
    } else {
      rows.count = std::min(end_row, span_of(rows.first).end()) - rows.first;
      if (defers) convert_heads(layer, rows.first, Role::query, own(queries), query_norm);
      const int keys = records[rows.end() - 1].end_key - records[rows.first].first_key;
      attend_in_tiles(arguments(layer, rows.first, own(queries), own(out)), layer.format.bits, keys);
    }
  }
  if (!is_plain) convert_heads(layer, first_row, Role::result, out, {});
}

// Few rows have little to share out but their keys. With a norm, the queries are as their product left them.
void Attention::attend_in_splits(const AttentionLayer& layer, int first_row, Tensor queries, std::optional<Norm> norm,
                                 Tensor out) {
  const StepLayout::View& view = step_.view_of(layer);
  const Plane key_plane = plane_of(layer, first_row, false);
  const SplitArgs args{
      queries,
      norm,
      view.angles + ptrdiff_t{2} * layer.rope.pairs * first_row,
      view.sent_rows + first_row,
      splits_.reserve<float>(uint64_t{kMostSplits} * queries.rows * layer.heads * (layer.head_dim + 2)),
      key_plane.place,
      plane_of(layer, first_row, true).place,
      key_plane.row_stride,
      layer.head_dim,
      layer.heads / layer.kv_heads,
      layer.rope.pairs};
  int keys = 0;
  for (const RowRecord& row : std::span(view.rows).subspan(first_row, queries.rows)) {
    keys = std::max(keys, row.end_key - round_down(row.first_key, kKvBlockTokens));
  }
  // A full layer may have many keys, so two heads share the reading of them.
  const int heads = layer.window == 0 && args.heads_per_kv_head % 2 == 0 ? 2 : 1;
  const auto pieces = static_cast<int32_t>(std::bit_ceil(static_cast<uint32_t>(std::max(layer.head_dim / 8, 8))));
  context_.queue.dispatch({"attend_split", {layer.format.bits, heads, pieces}},
                          {queries.rows, layer.heads / heads, std::min(divide_up(keys, kKvBlockTokens), kMostSplits)},
                          args, 4.0 * queries.rows * queries.cols * keys);
  context_.queue.dispatch({"merge_splits"}, {divide_up(out.cols, 64), out.rows},
                          MergeArgs{out, args.rows, args.splits, layer.head_dim});
}

// Far into a long context, one op is more than a batch should hold, so its rows go a few at a time.
void Attention::attend_in_tiles(AttendArgs args, int bits, int keys) {
  if (context_.card().is_software() && keys > kMostSoftwareKeys) {
    fail(ErrorKind::device, "{} cannot attend to more than {} tokens; use --device cpu", context_.card().name,
         kMostSoftwareKeys);
  }
  const int fewer = args.head_dim > kWidestHead / 2 ? 2 : 1;
  int queries = 16 / fewer;
  Kernel kernel{"attend", {bits, queries}};
  double row_flops = 4.0 * args.queries.cols * keys;
  if (uses_matrices_ && args.rows && args.head_dim % 256 == 0) {
    const auto [side, lanes] = *context_.card().matrices;
    queries = 2 * side / fewer;
    kernel = {"tile_attend", {bits, args.head_dim, 8 * lanes, lanes, side}, lanes};
    row_flops /= Queue::kMatrixSpeedup;
  }
  args.share_heads(queries);
  const int task_rows = queries / args.heads_per_task;
  const int most_rows =
      task_rows * static_cast<int>(std::clamp(context_.queue.batch_flops() / row_flops / task_rows, 1.0, 4096.0));
  for (int first = 0; first < args.queries.rows; first += most_rows) {
    const RowRange rows{first, std::min(most_rows, args.queries.rows - first)};
    AttendArgs part = args;
    part.queries = args.queries.slice(rows);
    part.result = args.result.slice(rows);
    if (args.rows) {
      part.rows += first;
      for (Plane* plane : {&part.keys, &part.values}) plane->in_flight += uint64_t{plane->row_stride} * first;
    }
    if (first > 0) context_.queue.overlap_next();
    context_.queue.dispatch(kernel, {divide_up(rows.count, task_rows), args.head_tasks()}, part,
                            row_flops * rows.count);
  }
}

void Attention::attend_all(Tensor queries, Tensor keys, Tensor values, int head_dim) {
  const auto plane = [&](Tensor rows) {
    return Plane{reinterpret_cast<const uint8_t*>(rows.data), 0, static_cast<uint32_t>(sizeof(float) * head_dim),
                 static_cast<uint32_t>(sizeof(float) * rows.stride)};
  };
  attend_in_tiles({queries, queries, nullptr, plane(keys), plane(values), head_dim, 1, 1, keys.rows}, 32, keys.rows);
}

}  // namespace gemlet::vulkan
