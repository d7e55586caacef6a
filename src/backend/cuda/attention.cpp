#include "backend/cuda/attention.h"

#include <cmath>

#include "backend/cuda/kernels/key_splits.h"

namespace gemlet::cuda {
namespace {

constexpr int kFewestSplits = 16;
constexpr int kMostSplits = 128;

RawHeads to_be_turned(const AttentionLayer& layer, HeadRole role, Tensor x, Norm norm) {
  return {.role = role,
          .x = x,
          .norm = norm,
          .is_normed = true,
          .turned_pairs = layer.rope.pairs,
          .log2_frequency_step = static_cast<float>(-2 * std::log2(double{layer.rope.base}) / layer.head_dim),
          .back_weight = role == HeadRole::query ? layer.format.key_weight : nullptr};
}

// The kernels see a key and a value for each token, which overlap if they are joined.
KvRows with_values(KvRows rows, const HeadShape& shape) {
  if (shape.is_joined() && rows.keys) rows.values = rows.keys + kv_bytes(shape.front, shape.bits, sizeof(uint16_t));
  return rows;
}

RawHeads slice(RawHeads heads, RowRange rows) {
  heads.x = heads.x.slice(rows);
  return heads;
}

// The leading rows of `rows` that lie all in one block or all in none, and how far that block reaches past the first.
struct Stretch {
  RowRange rows;
  int rows_ahead;
};

Stretch leading_stretch(RowRange rows, std::span<const RowRange> blocks) {
  int end = rows.end();
  int rows_ahead = 0;
  for (const RowRange& block : blocks) {
    if (block.end() <= rows.first) continue;
    const bool is_inside = block.first <= rows.first;
    end = std::min(end, is_inside ? block.end() : block.first);
    if (is_inside) rows_ahead = block.end() - 1 - rows.first;
  }
  return {{rows.first, end - rows.first}, rows_ahead};
}

}  // namespace

HeadShape Attention::shape_of(const AttentionLayer& layer) const {
  const int joined = layer.format.key_weight ? joined_key_values(layer.rope.pairs) : 0;
  return {.heads = layer.heads,
          .kv_heads = layer.kv_heads,
          .head_dim = layer.head_dim,
          .window = layer.window > 0 ? layer.window + lag_ : 0,
          .bits = layer.format.bits,
          .front = layer.format.key_weight ? joined : layer.head_dim,
          .row_bytes = kv_bytes(joined + layer.head_dim, layer.format.bits, sizeof(uint16_t))};
}

uint64_t Attention::workspace_bytes(int rows, int widest) {
  return DeviceBuffer::footprint(sizeof(float) * std::min(rows, kMaxDecodeRows) * kMostSplits * (widest + widest / 8));
}

void Attention::for_each_piece(RowRange rows, const auto& work) const {
  for (int span = 0, span_row = 0; span < std::ssize(spans_); span_row += spans_[span++].rows) {
    const int first = std::max(rows.first, span_row);
    const int end = std::min(rows.end(), span_row + spans_[span].rows);
    if (first < end) work(Piece{span, span_row, {first, end - first}, spans_[span].first_position + first - span_row});
  }
}

void Attention::begin_step(std::span<const Span> spans) {
  gpu_.queue.flush();
  spans_.assign(spans.begin(), spans.end());
  step_rows_ = 0;
  for (const Span& span : spans) step_rows_ += span.rows;
  lag_ = spans.empty() || spans.front().has_keys ? 0 : 1;
  is_short_ = step_rows_ <= kMostBatchRows &&
              std::ranges::all_of(spans, [](const Span& span) { return span.rows <= kMaxDecodeRows; });
  if (!is_short_) return;

  std::array<StepRow, kMostBatchRows> rows;
  for_each_piece({0, step_rows_}, [&](const Piece& piece) {
    for (int i = 0; i < piece.rows.count; ++i) {
      rows[piece.rows.first + i] = {piece.first_position + i - lag_, piece.first_position, piece.span};
    }
  });
  write_to_card(gpu_.queue, rows_.reserve<StepRow>(rows.size()), rows.data(), sizeof rows);
}

void Attention::stage_keys(const AttentionLayer& layer, int first_row, Tensor keys, Norm key_norm, Tensor values,
                           std::optional<Norm> value_norm) {
  gpu_.queue.hold(*this);
  staging_.layer = layer;
  staging_.caches.assign(layer.caches.begin(), layer.caches.end());
  staging_.is_short = is_short(layer);
  staging_.first_row = first_row;
  staging_.keys = to_be_turned(layer, HeadRole::key, keys, key_norm);
  staging_.values = {HeadRole::value, values, value_norm.value_or(Norm{}), value_norm.has_value()};
}

void Attention::issue() {
  const HeadShape shape = shape_of(staging_.layer);
  const RowRange all{staging_.first_row, staging_.keys.x.rows};
  for_each_piece(all, [&](const Piece& piece) {
    const KvRows to = with_values(staging_.is_short ? staging_.caches[piece.span] : staging_.layer.in_flight, shape);
    const int first_slot = staging_.is_short ? piece.first_position : piece.rows.first;
    for (const auto& [heads, out] : {std::pair(staging_.keys, to.keys), std::pair(staging_.values, to.values)}) {
      prepare({slice(heads, piece.rows.within(all)), shape, piece.first_position, out, to.capacity, first_slot});
    }
  });
}

void Attention::prepare(const PrepareArgs& args) {
  gpu_.queue.launch_warps(prepare_kernel(args.shape), args.in.x.rows * (args.in.x.cols / args.shape.head_dim), args);
}

void Attention::attend(const AttentionLayer& layer, int first_row, Tensor queries, Norm query_norm, Tensor out) {
  const RawHeads raw = to_be_turned(layer, HeadRole::query, queries, query_norm);
  if (is_short(layer)) return attend_in_short_step(layer, first_row, raw, out);

  const HeadShape shape = shape_of(layer);
  const auto kernel = prompt_attention_kernel(shape, gpu_.queue.card().shared_limit);
  const int block_queries = prompt_queries_per_block(layer.head_dim, kernel.threads);
  const RowRange all{first_row, queries.rows};
  for_each_piece(all, [&](const Piece& piece) {
    prepare({slice(raw, piece.rows.within(all)), shape, piece.first_position});
    for (int done = 0; done < piece.rows.count;) {
      const Stretch stretch = leading_stretch({piece.rows.first + done, piece.rows.count - done}, layer.blocks);
      const RowRange rows = stretch.rows.within(all);
      const int first_position = piece.first_position + done - lag_;
      const int last_seen = layer.two_way ? spans_[piece.span].rows - 1 : first_position + stretch.rows_ahead;
      gpu_.queue.launch(kernel, dim3(divide_up(rows.count * shape.group(), block_queries), layer.kv_heads),
                        {.shape = shape,
                         .queries = queries.slice(rows),
                         .out = out.slice(rows),
                         .first_position = first_position,
                         .last_seen_ahead = last_seen,
                         .reach = layer.two_way && layer.window > 0 ? layer.window - 1 : last_seen - first_position,
                         .cache = with_values(layer.two_way ? layer.in_flight : layer.caches[piece.span], shape),
                         .in_flight = with_values(layer.in_flight, shape),
                         .span_position = spans_[piece.span].first_position,
                         .span_row = piece.span_row});
      done += rows.count;
    }
  });
}

// Where a span has several rows, they need each other's keys, which then get a launch of their own.
void Attention::take_staging(const AttentionLayer& layer, StepAttentionArgs& args) {
  if (!gpu_.queue.take_back(*this)) return;
  if (staging_.keys.x.rows != step_rows_ || args.out.rows != step_rows_ ||
      staging_.caches[0].keys != layer.caches[0].keys) {
    return issue();
  }
  args.keys = staging_.keys;
  args.values = staging_.values;
  if (std::ssize(spans_) == step_rows_) return;
  gpu_.queue.launch(store_keys_kernel(args.shape), dim3(layer.kv_heads, step_rows_), args);
  args.keys = args.values = {};
}

// Up to kMaxDecodeRows, a row is split as it would be alone. More rows fill the card with fewer splits.
int Attention::most_splits(int head_blocks) const {
  const int places = 2 * gpu_.queue.card().multiprocessors;
  if (step_rows_ <= kMaxDecodeRows) return std::clamp(places / head_blocks, 1, kMostSplits);
  return std::clamp(2 * places / (head_blocks * step_rows_), 1, kMostSplits * kMaxDecodeRows / step_rows_);
}

void Attention::launch_splits(StepAttentionArgs args, int splits, int head_blocks) {
  const Card& card = gpu_.queue.card();
  const auto grid_for = [&](int sets) {
    args.bunch_rows = spans_.size() == 1 ? std::min(most_bunch_rows(args.shape, sets), args.out.rows) : 1;
    return dim3(seam_blocks(args.bunch_rows) + splits, head_blocks, divide_up(args.out.rows, args.bunch_rows));
  };
  const auto is_large = [&](dim3 grid) {
    return static_cast<int>(grid.x * grid.y * grid.z) > 2 * card.multiprocessors;
  };

  // A second set of queries halves the reading but lengthens each block, so it pays only if they come in waves.
  const dim3 narrow = grid_for(1);
  const bool is_wide = is_large(narrow) && grid_for(2).z < narrow.z &&
                       step_attention_kernel(args.shape, 2).shared_bytes <= card.shared_limit;
  const dim3 grid = grid_for(is_wide ? 2 : 1);
  auto kernel = step_attention_kernel(args.shape, is_wide ? 2 : 1);
  // A launch that starts early crowds onto the first free multiprocessors. Three blocks on one pay only in large grids.
  if (!is_large(grid)) kernel.shared_bytes = std::max(kernel.shared_bytes, card.shared_limit / 3 + 1024);
  gpu_.queue.launch(kernel, grid, args);
}

void Attention::attend_in_short_step(const AttentionLayer& layer, int first_row, const RawHeads& queries, Tensor out) {
  StepAttentionArgs args{.shape = shape_of(layer),
                         .rows = rows_.reserve<StepRow>(kMostBatchRows) + first_row,
                         .queries = queries,
                         .out = out};
  std::ranges::transform(layer.caches, args.caches, [&](KvRows rows) { return with_values(rows, args.shape); });
  take_staging(layer, args);

  const int head_blocks = layer.kv_heads * divide_up(args.shape.group(), kStepHeadsPerBlock);
  args.most_splits = most_splits(head_blocks);
  int most_keys = 0;
  for_each_piece({first_row, out.rows}, [&](const Piece& piece) {
    const int last = piece.first_position + piece.rows.count - 1 - lag_;
    most_keys = std::max(most_keys, last + 1 - args.shape.first_visible(last));
  });

  // Each change of the grid means a new graph, so it grows in a few large steps. For one row, whose idle blocks cost
  // nothing, it starts large.
  const int run_keys = step_run_keys(layer.head_dim);
  int splits = out.rows > 1 ? 2 : kFewestSplits;
  while (splits * run_keys < most_keys) splits *= 4;
  args.partial = partial_sums_.reserve<float>(static_cast<uint64_t>(out.rows) * layer.heads * args.most_splits *
                                              (layer.head_dim + 4));
  splits = std::min(splits, KeySplits::most_in_layer(args.shape, args.most_splits));
  launch_splits(args, splits, head_blocks);
  args.staged = products_.offer(out);
  gpu_.queue.launch(merge_splits_kernel(args), dim3(divide_up(out.cols, kMergedCols), out.rows), args);
}

void Attention::commit_keys(const AttentionLayer& layer) {
  if (is_short(layer)) return;
  const HeadShape shape = shape_of(layer);
  for_each_piece({0, step_rows_}, [&](const Piece& piece) {
    const KvRows& cache = layer.caches[piece.span];
    const int skipped = std::max(0, piece.rows.count - cache.capacity);  // A ring keeps only the last.
    gpu_.queue.launch(commit_kernel(shape), dim3(piece.rows.count - skipped, layer.kv_heads),
                      {layer.in_flight, cache, shape, piece.rows.first + skipped, piece.first_position + skipped});
  });
}

}  // namespace gemlet::cuda
