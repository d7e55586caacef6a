#include "backend/cuda/attention.h"

#include <bit>
#include <cmath>
#include <cstring>
#include <stdexcept>
#include <utility>

#include "backend/cuda/hopper/warpgroup_attention.h"
#include "backend/cuda/kernels/key_splits.h"

namespace gemlet::cuda {
namespace {

constexpr int kFewestSplits = 16;
constexpr int kMostSplits = 128;
constexpr int kMostShortRows = kMostSplits * kMaxDecodeRows;  // The partial sums have room for one split of each.
constexpr int kMostListedBunches = 16 * kMostShortRows;       // A few lists for each kind of layer, and for each tile.
constexpr int kFewestWidestRuns = 4;                          // For each block, before four sets of queries pay.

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
int value_in_key(const HeadShape& shape) { return kv_bytes(shape.front, shape.bits, sizeof(uint16_t)); }

KvRows with_values(KvRows rows, const HeadShape& shape) {
  if (shape.is_joined() && rows.keys) rows.values = rows.keys + value_in_key(shape);
  return rows;
}

int head_blocks(const HeadShape& shape) { return shape.kv_heads * divide_up(shape.group(), kStepHeadsPerBlock); }

bool comes_in_waves(dim3 grid, const Card& card) {
  return static_cast<int>(grid.x * grid.y * grid.z) > 2 * card.multiprocessors;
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
  return kPaging.footprint(sizeof(float) * std::min(rows, kMaxDecodeRows) * kMostSplits * (widest + widest / 8));
}

CachedHeads Attention::cache_of(const AttentionLayer& layer) const {
  CachedHeads cache{blocks_, layer.place, layer.window > 0};
  if (const HeadShape shape = shape_of(layer); shape.is_joined())
    cache.place.values = cache.place.keys + value_in_key(shape);
  return cache;
}

// Calls work(span, its share of `rows`).
void Attention::for_each_span(RowRange rows, const auto& work) const {
  for (const PlacedSpan& span : spans_) {
    const int first = std::max(rows.first, span.rows.first);
    const int end = std::min(rows.end(), span.rows.end());
    if (first < end) work(span, RowRange{first, end - first});
  }
}

Attention::Parts Attention::parts_of(const AttentionLayer& layer, RowRange rows) const {
  int cut = layer.two_way ? step_rows_ : first_short_row_;
  for (const RowRange& block : layer.blocks) {
    for_each_span(block, [&](const PlacedSpan& span, RowRange /*own*/) { cut = std::max(cut, span.rows.end()); });
  }
  cut = std::clamp(cut, rows.first, rows.end());
  return {{rows.first, cut - rows.first}, {cut, rows.end() - cut}};
}

void Attention::begin_step(std::span<const Span> spans) {
  gpu_.queue.flush();
  lag_ = spans.empty() || spans.front().has_keys ? 0 : 1;
  step_rows_ = 0;
  for (const Span& span : spans) step_rows_ += span.rows;
  size_t prompts = spans.size();
  for (first_short_row_ = step_rows_; prompts > 0; first_short_row_ -= spans[--prompts].rows) {
    const int rows = spans[prompts - 1].rows;
    if (rows > kMaxDecodeRows || step_rows_ - first_short_row_ + rows > kMostShortRows) break;
  }
  std::vector<SharedKeys> shared = find_shared_keys(spans.subspan(prompts));
  shared.insert(shared.begin(), prompts, {});
  bunch_lists_.clear();
  upload(spans, shared);
}

// The sizes are rounded up, as each change of them means a new graph.
void Attention::upload(std::span<const Span> spans, std::span<const SharedKeys> shared) {
  size_t block_count = 0;
  for (const Span& span : spans) {
    for (const BlockTable& table : span.tables) block_count += table.blocks.size();
  }
  const size_t row_bytes = sizeof(StepRow) * round_up(step_rows_, kMaxDecodeRows);
  description_.resize(row_bytes + sizeof(uint8_t*) * std::bit_ceil(std::max<size_t>(block_count, 256)));

  spans_.clear();
  int row = 0;
  int block = 0;
  const auto add_table = [&](const BlockTable& table) {
    std::ranges::copy(std::as_bytes(table.blocks),
                      reinterpret_cast<std::byte*>(description_.data() + row_bytes + sizeof(uint8_t*) * block));
    return std::exchange(block, block + static_cast<int>(table.blocks.size())) - table.first_block;
  };
  for (const Span& span : spans) {
    StepRow next{span.first_position - lag_,           span.first_position,
                 add_table(span.tables[kFullKv]),      add_table(span.tables[kSlidingKv]),
                 span.tables[kSlidingKv].first_stored, shared[spans_.size()].count};
    spans_.push_back({{row, span.rows}, next, shared[spans_.size()]});
    for (; row < spans_.back().rows.end(); ++row, ++next.position) {
      std::memcpy(&description_[sizeof next * row], &next, sizeof next);
    }
  }
  auto* on_card = described_.reserve<uint8_t>(std::max<uint64_t>(description_.size(), kMiB));
  rows_ = reinterpret_cast<const StepRow*>(on_card);
  blocks_ = reinterpret_cast<uint8_t* const*>(on_card + row_bytes);
  write_to_card(gpu_.queue, on_card, description_.data(), description_.size());
}

void Attention::stage_keys(const AttentionLayer& layer, int first_row, Tensor keys, Norm key_norm, Tensor values,
                           std::optional<Norm> value_norm) {
  const HeadShape shape = shape_of(layer);
  const RawHeads raw_keys = to_be_turned(layer, HeadRole::key, keys, key_norm);
  const RawHeads raw_values{HeadRole::value, values, value_norm.value_or(Norm{}), value_norm.has_value()};
  const RowRange all{first_row, keys.rows};
  const auto [prompts, short_spans] = parts_of(layer, all);
  if (prompts.count > 0) {
    const KvRows to = with_values(layer.in_flight, shape);
    for (const auto& [heads, out] : {std::pair(raw_keys, to.keys), std::pair(raw_values, to.values)}) {
      prepare({slice(heads, prompts.within(all)), shape, rows_ + first_row, out, to.capacity, first_row});
    }
  }
  if (short_spans.count == 0) return;
  gpu_.queue.hold(*this);
  staging_ = {.shape = shape,
              .rows = rows_ + short_spans.first,
              .cache = cache_of(layer),
              .keys = slice(raw_keys, short_spans.within(all)),
              .values = slice(raw_values, short_spans.within(all))};
}

void Attention::issue() {
  gpu_.queue.launch(store_keys_kernel(staging_.shape), dim3(staging_.shape.kv_heads, staging_.keys.x.rows), staging_);
}

void Attention::prepare(const PrepareArgs& args) {
  gpu_.queue.launch_warps(prepare_kernel(args.shape), args.in.x.rows * (args.in.x.cols / args.shape.head_dim), args);
}

// The short spans come first, while their keys can still be taken back. A part that `is_whole` has all the op's rows,
// and so all the input of the product that follows.
void Attention::attend(const AttentionLayer& layer, int first_row, Tensor queries, Norm query_norm, Tensor out) {
  const RawHeads raw = to_be_turned(layer, HeadRole::query, queries, query_norm);
  const RowRange all{first_row, queries.rows};
  const auto [prompts, short_spans] = parts_of(layer, all);
  if (const RowRange own = short_spans.within(all); own.count > 0) {
    attend_short_spans(layer, short_spans, slice(raw, own), out.slice(own), prompts.count == 0);
  }
  if (const RowRange own = prompts.within(all); own.count > 0) {
    attend_prompts(layer, prompts, slice(raw, own), out.slice(own), short_spans.count == 0);
  }
}

void Attention::attend_prompts(const AttentionLayer& layer, RowRange rows, const RawHeads& queries, Tensor out,
                               bool is_whole) {
  const HeadShape shape = shape_of(layer);
  prepare({queries, shape, rows_ + rows.first});

  const Card& card = gpu_.queue.card();
  PromptAttentionKernel chosen = card.has_warpgroups ? warpgroup_attention_kernel(shape) : PromptAttentionKernel{};
  if (!chosen.kernel.function || chosen.kernel.shared_bytes > card.shared_limit) {
    chosen = prompt_attention_kernel(shape, card.shared_limit);
  }
  PromptAttentionArgs args{shape, queries.x, out, cache_of(layer), with_values(layer.in_flight, shape)};
  if (is_whole && out.rows > kMostBatchRows) args.rounded = long_products_.offer(out);
  int pieces = 0;
  int blocks = 0;
  const auto launch = [&] {
    if (pieces > 0) gpu_.queue.launch(chosen.kernel, dim3(blocks, layer.kv_heads), args);
    pieces = blocks = 0;
  };
  for_each_span(rows, [&](const PlacedSpan& span, RowRange own) {
    while (own.count > 0) {
      const Stretch stretch = leading_stretch(own, layer.blocks);
      const int first_position = span.first.position + own.first - span.rows.first;
      const int last_seen = layer.two_way ? span.rows.count - 1 : first_position + stretch.rows_ahead;
      blocks += divide_up(stretch.rows.count * shape.group(), chosen.block_queries);
      args.pieces[pieces++] = {
          .end_block = blocks,
          .rows = stretch.rows.within(rows),
          .first_position = first_position,
          .last_seen_ahead = last_seen,
          .reach = layer.two_way && layer.window > 0 ? layer.window - 1 : last_seen - first_position,
          .span_position = span.first.span_position,
          .span_row = span.rows.first,
          .table = args.cache.table_of(span.first)};
      if (pieces == PromptAttentionArgs::kMostPieces) launch();
      own = {stretch.rows.end(), own.count - stretch.rows.count};
    }
  });
  launch();
  if (args.rounded) long_products_.renew_offer();
}

// Where a span has several rows, they need each other's keys, which then get a launch of their own.
void Attention::take_staging(RowRange rows, StepAttentionArgs& args) {
  if (!gpu_.queue.take_back(*this)) return;
  bool can_join = staging_.rows == args.rows && staging_.keys.x.rows == rows.count && staging_.cache == args.cache;
  for_each_span(rows, [&](const PlacedSpan& span, RowRange /*own*/) { can_join &= span.rows.count == 1; });
  if (!can_join) return issue();
  args.keys = staging_.keys;
  args.values = staging_.values;
}

// Up to kMaxDecodeRows, a row is split as it would be alone. More rows fill the card with fewer splits: one wave of
// three blocks for each multiprocessor, or with the largest heads two waves of two.
int Attention::most_splits(const HeadShape& shape, int rows) const {
  const int multiprocessors = gpu_.queue.card().multiprocessors;
  if (rows <= kMaxDecodeRows) return std::clamp(2 * multiprocessors / head_blocks(shape), 1, kMostSplits);
  const int places = (shape.head_dim > 256 ? 4 : 3) * multiprocessors;
  return std::clamp(places / (head_blocks(shape) * rows), 1, kMostShortRows / rows);
}

// The fewest sets of queries that hold so many rows, or else the most that the card has room for.
int Attention::sets_for(const HeadShape& shape, int rows) const {
  int sets = 1;
  while (sets < 4 && rows_in_sets(shape, sets) < rows &&
         step_attention_kernel(shape, 2 * sets, /*is_listed=*/true).shared_bytes <= gpu_.queue.card().shared_limit) {
    sets *= 2;
  }
  return sets;
}

// A launch that starts early crowds onto the first free multiprocessors. Three blocks on one pay only in large grids.
void Attention::launch_splits(const StepAttentionArgs& args, int sets, dim3 grid) {
  const Card& card = gpu_.queue.card();
  auto kernel = step_attention_kernel(args.shape, sets, args.bunches != nullptr);
  if (!comes_in_waves(grid, card)) kernel.shared_bytes = std::max(kernel.shared_bytes, card.shared_limit / 3 + 1024);
  gpu_.queue.launch(kernel, grid, args);
}

// Each row gets the bits that it would have alone, given as many splits.
void Attention::attend_as_neighbours(StepAttentionArgs& args, RowRange rows) {
  take_staging(rows, args);
  int most_keys = 0;
  int span_count = 0;
  for_each_span(rows, [&](const PlacedSpan& span, RowRange own) {
    const int last = span.first.position + own.end() - 1 - span.rows.first;
    most_keys = std::max(most_keys, last + 1 - args.shape.first_visible(last));
    ++span_count;
  });

  // Each change of the grid means a new graph, so it grows in a few large steps. For one row, whose idle blocks cost
  // nothing, it starts large.
  args.most_splits = most_splits(args.shape, rows.count);
  const int run_keys = step_run_keys(args.shape.head_dim);
  int splits = rows.count > 1 ? 2 : kFewestSplits;
  while (splits * run_keys < most_keys) splits *= 4;
  splits = std::min(splits, KeySplits::most_in_layer(args.shape, args.most_splits));
  const auto grid_for = [&](int sets) {
    args.bunch_rows = span_count == 1 ? std::min(most_bunch_rows(args.shape, sets), rows.count) : 1;
    return dim3(seam_blocks(args.bunch_rows) + splits, head_blocks(args.shape), divide_up(rows.count, args.bunch_rows));
  };

  // More sets of queries halve the reading but lengthen each block, so they pay only if the blocks come in waves.
  const int most_sets =
      std::min(sets_for(args.shape, rows.count), most_keys >= kFewestWidestRuns * splits * run_keys ? 4 : 2);
  int sets = 1;
  while (sets < most_sets && comes_in_waves(grid_for(sets), gpu_.queue.card()) &&
         grid_for(2 * sets).z < grid_for(sets).z) {
    sets *= 2;
  }
  const dim3 grid = grid_for(sets);
  launch_splits(args, sets, grid);
}

// A list serves all the layers that ask for the same.
Attention::BunchList Attention::list_bunches(BunchList wanted) {
  int used = 0;
  for (const BunchList& list : bunch_lists_) {
    if (list.rows.first == wanted.rows.first && list.rows.count == wanted.rows.count &&
        list.is_of_shared_keys == wanted.is_of_shared_keys && list.most_rows == wanted.most_rows) {
      return list;
    }
    used += list.count;
  }
  std::vector<Bunch> bunches;
  std::map<std::pair<SharedKeys, int>, std::vector<int>> teams;  // By what they share, or else by span.
  for_each_span(wanted.rows, [&](const PlacedSpan& span, RowRange own) {
    if (wanted.is_of_shared_keys && span.shared.count == 0) return;
    std::vector<int>& team =
        teams[wanted.is_of_shared_keys ? std::pair(span.shared, 0) : std::pair(SharedKeys{}, own.first)];
    for (int row = own.first; row < own.end(); ++row) team.push_back(row - wanted.rows.first);
  });
  for (const auto& [key, team] : teams) add_bunches(team, wanted.most_rows, bunches);

  wanted.count = static_cast<int>(bunches.size());
  if (used + wanted.count > kMostListedBunches) throw std::logic_error("a step lists more bunches than was planned");
  Bunch* on_card = listed_.reserve<Bunch>(kMostListedBunches) + used;
  write_to_card(gpu_.queue, on_card, bunches.data(), sizeof(Bunch) * bunches.size());
  wanted.bunches = on_card;
  return bunch_lists_.emplace_back(wanted);
}

// The rows of a span read its keys once, and so, in a launch after theirs, do many rows that share keys.
void Attention::attend_as_listed(StepAttentionArgs& args, RowRange rows, int longest_span, bool shares_keys) {
  const auto list_for = [&](bool is_of_shared_keys, int sets) {
    return list_bunches({rows, is_of_shared_keys, std::min(rows_in_sets(args.shape, sets), Bunch::kMostRows)});
  };
  const auto splits_for = [&](const BunchList& list, int sets, int most) {
    const int places = (sets > 2 ? 2 : 4) * gpu_.queue.card().multiprocessors;
    return std::clamp(places / (head_blocks(args.shape) * list.count), 1, most);
  };
  const int own_sets = sets_for(args.shape, longest_span);
  const int shared_sets = sets_for(args.shape, Bunch::kMostRows);
  const int slots = kMostShortRows / rows.count;
  const BunchList shared = shares_keys ? list_for(true, shared_sets) : BunchList{};
  const BunchList own = list_for(false, own_sets);
  if (shares_keys) args.shared_splits = splits_for(shared, shared_sets, slots * 3 / 4);
  args.most_splits = KeySplits::most_in_layer(args.shape, splits_for(own, own_sets, slots - args.shared_splits));

  StepAttentionArgs of_shared_keys = args;
  args.bunches = own.bunches;
  take_staging(rows, args);
  launch_splits(args, own_sets, dim3(args.most_splits, head_blocks(args.shape), own.count));
  if (!shares_keys) return;
  of_shared_keys.bunches = shared.bunches;
  of_shared_keys.is_of_shared_keys = true;
  launch_splits(of_shared_keys, shared_sets, dim3(args.shared_splits, head_blocks(args.shape), shared.count));
}

void Attention::attend_short_spans(const AttentionLayer& layer, RowRange rows, const RawHeads& queries, Tensor out,
                                   bool is_whole) {
  StepAttentionArgs args{
      .shape = shape_of(layer), .rows = rows_ + rows.first, .cache = cache_of(layer), .queries = queries, .out = out};
  const int slots = rows.count > kMaxDecodeRows ? kMostShortRows : rows.count * most_splits(args.shape, rows.count);
  args.partial = partial_sums_.reserve<float>(static_cast<uint64_t>(slots) * layer.heads * (layer.head_dim + 4));

  int longest_span = 1;
  bool shares_keys = false;
  for_each_span(rows, [&](const PlacedSpan& span, RowRange own) {
    longest_span = std::max(longest_span, own.count);
    shares_keys |= span.shared.count > 0 && layer.window == 0 && 2 * rows.count <= kMostShortRows;
  });
  if (rows.count > kMaxDecodeRows && (longest_span > 1 || shares_keys)) {
    attend_as_listed(args, rows, longest_span, shares_keys);
  } else {
    attend_as_neighbours(args, rows);
  }
  if (is_whole && out.rows <= kMostBatchRows) args.staged = short_products_.offer(out);
  if (is_whole && out.rows > kMostBatchRows) args.rounded = long_products_.offer(out);
  gpu_.queue.launch(merge_splits_kernel(args), dim3(divide_up(out.cols, kMergedCols), out.rows), args);
}

void Attention::commit_keys(const AttentionLayer& layer) {
  const int count = parts_of(layer, {0, step_rows_}).prompts.count;
  if (count == 0) return;
  const HeadShape shape = shape_of(layer);
  gpu_.queue.launch_warps(commit_kernel(shape), count * layer.kv_heads,
                          {layer.in_flight, cache_of(layer), shape, rows_, count});
}

}  // namespace gemlet::cuda
