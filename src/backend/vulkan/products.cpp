#include "backend/vulkan/products.h"

#include <algorithm>
#include <bit>
#include <utility>

namespace gemlet::vulkan {
namespace {

constexpr int kShortThreads = 128;
constexpr int kShortOutputs = 4;  // For each team.
constexpr int kLongRows = 64;
constexpr int kLongOutputs = 128;

constexpr int kNarrowedStep = 64;  // The columns that tile_product.comp takes at a time.

// A short product is spread over about this many threads, if its rows are long enough to give each some work.
constexpr int kBusyThreads = 1 << 17;

constexpr int64_t kLargeWeights = 1 << 24;

struct ProductArgs {
  explicit ProductArgs(const Product& product)
      : x(product.in.x),
        norm(product.in.norm),
        result(product.out),
        weight(product.weight.records),
        up(product.up.records),
        factor(product.factor.data),
        factor_stride(product.factor.stride),
        choices_per_input(product.choices_per_input),
        input_bounds(product.input_bounds),
        output_bounds(product.output_bounds) {}

  Tensor x;
  NormArg norm;
  Tensor result;
  Address weight;
  Address up;
  const float* factor;
  int32_t factor_stride;
  int32_t choices_per_input;
  const int32_t* choices = nullptr;
  Bounds input_bounds;
  Bounds output_bounds;
  int32_t team_size = 0;
  int32_t list_stride = 0;
};

struct NarrowArgs {
  Tensor x;
  NormArg norm;
  float* halves;
  float* scales;
  Bounds bounds;
  int32_t padded_cols;
};

struct LowRankArgs {
  Tensor x;
  NormArg norm;
  Tensor inner;
  Tensor result;
  LowRank factors;
};

int weight_rows(const Product& product) { return product.out.cols * (product.up.records ? 2 : 1); }
double flops_of(const Product& product) { return 2.0 * product.out.rows * product.in.x.cols * weight_rows(product); }

bool comes_in_quads(const Input& in) {
  return in.x.cols % 4 == 0 && in.x.stride % 4 == 0 && is_aligned(in.x.data) &&
         (!in.norm || is_aligned(in.norm->weight));
}

// Whether the one's result shares memory with a tensor of the other.
bool writes_into(const Product& one, const Product& other) {
  return std::ranges::any_of(std::array{other.in.x, other.out, other.factor}, [out = one.out](Tensor tensor) {
    return tensor.data < out.row(out.rows) && out.data < tensor.row(tensor.rows);
  });
}

// Whether its weights are as pieces.glsl takes them.
bool has_pieces(const Product& product) {
  constexpr std::array kEncodings = {Encoding::q4_0, Encoding::q8_0, Encoding::q4_k, Encoding::q6_k};
  return std::ranges::count(kEncodings, product.weight.encoding) > 0 && product.in.x.cols % 64 == 0;
}

}  // namespace

uint64_t Products::narrowed_bytes(uint64_t rows, int cols) const {
  return context_.card().matrices ? context_.footprint(rows * (2 * round_up(cols, kNarrowedStep) + sizeof(float))) : 0;
}

uint64_t Products::workspace_bytes(const StepSize& step, int tile_rows) const {
  const uint64_t rows = step.rows > kMaxDecodeRows ? step.rows : 0;
  return context_.footprint(sizeof(float) * kMaxDecodeRows * step.widest) +
         std::max({narrowed_bytes(std::min<uint64_t>(rows, tile_rows), step.widest), narrowed_bytes(rows, step.hidden),
                   narrowed_bytes(rows * step.experts_per_row, step.expert_width)});
}

uint64_t Products::workspace_bytes(const TowerSize& size) const {
  return context_.footprint(sizeof(float) * kMaxDecodeRows * size.linear_cols) +
         narrowed_bytes(size.linear_rows, size.linear_cols);
}

void Products::run(const Product& product) {
  if (product.up.records && product.up.encoding != product.weight.encoding) {
    Product half = product;
    half.weight = std::exchange(half.up, {});
    run(half);
    half.weight = product.weight;
    half.factor = product.out;
    return run(half);
  }
  if (takes_dots({&product, 1})) {
    run_dotted({&product, 1});
  } else if (is_short(product)) {
    Product normed = product;
    normed.in = short_input(product.in, weight_rows(product));
    overlap_if_apart(normed);
    run_short(normed);
  } else {
    run_long(product, takes_matrices(product) ? std::optional(narrow(product)) : std::nullopt);
  }
}

void Products::run_together(std::span<const Product> products) {
  if (products.size() == 1) return run(products.front());
  if (takes_dots(products)) return run_dotted(products);
  const auto is_narrowed = [&](const Product& product) { return takes_matrices(product); };
  std::optional<Input> narrowed;
  if (std::ranges::any_of(products, is_narrowed)) narrowed = narrow(products.front());
  int short_outputs = 0;
  for (const Product& product : products) short_outputs += is_short(product) ? weight_rows(product) : 0;
  const Input in = short_outputs > 0 ? short_input(products.front().in, short_outputs) : Input{};
  for (size_t i = 0; Product product : products) {
    if (i++ > 0) queue_.overlap_next();
    if (is_short(product)) {
      product.in = in;
      run_short(product);
    } else {
      run_long(product, is_narrowed(product) ? narrowed : std::nullopt);
    }
  }
}

// A short product leaves much of a card idle, and the experts' first needs nothing from the dense MLP's last.
void Products::overlap_if_apart(const Product& product) {
  const bool overlaps = last_short_ && last_short_at_ == queue_.command_count() &&
                        !writes_into(*last_short_, product) && !writes_into(product, *last_short_);
  if (overlaps) queue_.overlap_next();
  last_short_ = overlaps ? std::nullopt : std::optional(product);
  last_short_at_ = queue_.command_count() + 1;
}

bool Products::is_short(const Product& product) const {
  if (product.routing) return product.lists == nullptr;
  return product.in.x.rows <= kMaxDecodeRows && !long_only_.contains(product.weight.encoding) &&
         product.in.x.cols % 32 == 0 && comes_in_quads(product.in) && product.input_bounds == Bounds{};
}

// The short kernel can norm its input, but each team does so anew. For a large matrix it is cheaper to do it once.
Input Products::short_input(const Input& in, int outputs) {
  if (!in.norm || (in.norm->weight && int64_t{in.x.cols} * outputs < kLargeWeights)) return in;
  const Tensor normed = normed_.tensor(kMaxDecodeRows, in.x.cols).slice({0, in.x.rows});
  norms_.copy_normed(normed, in.x, *in.norm);
  return {normed};
}

// The size of a team fixes the order of the sums, so it must not depend on the number of rows.
void Products::run_short(const Product& product) {
  const bool in_pieces = has_pieces(product);
  const int teams = divide_up(weight_rows(product), kShortOutputs);
  const int copies = product.routing ? product.routing->per_row : 1;
  ProductArgs args(product);
  args.team_size = 32;
  while (args.team_size < kShortThreads && 16 * args.team_size <= product.in.x.cols &&
         args.team_size * teams * copies < kBusyThreads) {
    args.team_size *= 2;
  }
  if (product.routing) {
    args.choices = product.routing->experts;
    args.list_stride = 1;
  } else if (in_pieces) {
    args.weight = product.weight.first;
    args.up = product.up.first;
  }
  const int rows = product.routing || product.out.rows == 1 ? 1 : 4;
  const Kernel kernel{"short_product",
                      {static_cast<int32_t>(product.weight.encoding), product.weight.is_aligned, in_pieces, rows,
                       product.in.norm.has_value()}};
  queue_.dispatch(
      kernel,
      {divide_up(teams, kShortThreads / args.team_size), product.choices_per_input, divide_up(product.in.x.rows, rows)},
      args, flops_of(product));
}

bool Products::takes_dots(std::span<const Product> products) const {
  int64_t weights = 0;
  for (const Product& product : products) {
    if (product.routing || !on_dots_.contains(product.weight.encoding) || !has_pieces(product) || !is_short(product)) {
      return false;
    }
    weights += int64_t{product.in.x.cols} * weight_rows(product) * (product.in.norm ? 2 : 1);
  }
  return weights >= fewest_dotted_weights_;
}

// A team is as wide as a row has shares of 64 weights, so that it seldom needs a second round of loads.
void Products::run_dotted(std::span<const Product> products) {
  const auto [x, norm] = products.front().in;
  float* digits = normed_.tensor(kMaxDecodeRows, x.cols).data;
  norms_.to_digits(digits, x, norm ? norm->weight : nullptr);
  for (bool is_first = true; const Product& product : products) {
    const int teams = divide_up(weight_rows(product), kShortOutputs);
    ProductArgs args(product);
    args.x.data = digits;
    args.weight = product.weight.first;
    args.up = product.up.first;
    args.team_size = std::clamp<int>(std::bit_ceil(static_cast<uint32_t>(x.cols / 64)), 32, kShortThreads);
    // The 31B's head would otherwise take one group more than some drivers allow.
    while (args.team_size > 32 && divide_up(teams, kShortThreads / args.team_size) > kMostGroups) args.team_size /= 2;
    const int rows = x.rows == 1 ? 1 : 4;
    if (!std::exchange(is_first, false)) queue_.overlap_next();
    queue_.dispatch({"dot_product", {static_cast<int32_t>(product.weight.encoding), 0, 0, rows, norm.has_value()}},
                    {divide_up(teams, kShortThreads / args.team_size), 1, divide_up(x.rows, rows)}, args,
                    flops_of(product));
  }
}

bool Products::takes_matrices(const Product& product) const {
  const Encoding encoding = product.weight.encoding;
  const bool fits = product.may_round_weights || encoding == Encoding::f16 || encoding == Encoding::bf16;
  return (product.routing ? product.routing->rows : product.out.rows) > kMaxDecodeRows && fits &&
         on_matrices_.contains(encoding) && comes_in_quads(product.in);
}

// The result is as tile_product.comp takes it: its stride counts halves, and its norm's weights are the rows' scales.
Input Products::narrow(const Product& product) {
  const Tensor x = product.in.x;
  const int cols = round_up(x.cols, kNarrowedStep);
  const uint64_t floats = static_cast<uint64_t>(x.rows) * cols / 2;
  auto* halves = narrowed_.reserve<float>(floats + x.rows);
  queue_.dispatch({"narrow"}, {std::min(x.rows, kMostGroups)},
                  NarrowArgs{x, product.in.norm, halves, halves + floats, product.input_bounds, cols});
  return {{halves, x.rows, x.cols, cols}, Norm{halves + floats}};
}

// A large one goes in parts that each fit a batch: so many rows, or so many experts.
void Products::run_long(Product product, std::optional<Input> narrowed) {
  const auto encoding = static_cast<int32_t>(product.weight.encoding);
  const Routing* routing = product.routing;
  Kernel kernel{"long_product", {encoding, product.weight.is_aligned, comes_in_quads(product.in)}};
  int tile_rows = kLongRows;
  int tile_cols = kLongOutputs;
  double flops = flops_of(product);
  if (narrowed) {
    // Fewer subgroups with more sums each were half as fast again on an H200, but only if they had little to decode.
    const auto [side, lanes] = *context_.card().matrices;
    const bool has_pairs = product.weight.encoding == Encoding::q4_0 && has_pieces(product);
    const int subgroups = has_pairs && !routing ? 4 : 8;
    kernel = {"tile_product",
              {encoding, product.weight.is_aligned, subgroups * lanes, lanes, side, has_pairs, 16 / subgroups},
              lanes};
    tile_rows = tile_cols = 8 * side;
    flops /= Queue::kMatrixSpeedup;
    product.in = *narrowed;
  }

  const RowRange all = routing ? product.experts : RowRange{0, product.out.rows};
  const int step =
      round_up(divide_up(all.count, 1 + static_cast<int>(flops / queue_.batch_flops())), routing ? 1 : tile_rows);
  for (int first = all.first; first < all.end(); first += step) {
    const RowRange part{first, std::min(step, all.end() - first)};
    ProductArgs args(product);
    Groups groups{divide_up(weight_rows(product), tile_cols),
                  divide_up(routing ? routing->rows : part.count, tile_rows)};
    if (narrowed) std::swap(groups.x, groups.y);  // Those that run together then share their weights.
    if (routing) {
      args.list_stride = 1 + routing->rows;
      args.choices = product.lists + ptrdiff_t{first} * args.list_stride;
      args.weight = args.weight + sizeof(MatrixRecord) * first;
      if (args.up) args.up = args.up + sizeof(MatrixRecord) * first;
      groups.z = part.count;
    } else {
      args.x.data = args.x.row(narrowed ? first / 2 : first);
      if (narrowed) args.norm.weight += first;
      args.result = args.result.slice(part);
      if (args.factor) args.factor = product.factor.row(first);
    }
    if (first > all.first) queue_.overlap_next();
    queue_.dispatch(kernel, groups, args, flops * part.count / all.count);
  }
}

void Products::add_low_rank(const Input& in, std::span<const LowRankProjection> projections) {
  for (const int expands : {0, 1}) {
    for (bool is_first = true; const auto& [factors, inner, out] : projections) {
      if (factors.rank == 0) continue;
      if (!std::exchange(is_first, false)) queue_.overlap_next();
      const int groups = expands == 1 ? divide_up(out.cols, LowRank::kBlockOutputs) : factors.rank;
      queue_.dispatch({"low_rank", {expands}}, {groups, out.rows}, LowRankArgs{in.x, in.norm, inner, out, factors});
    }
  }
}

}  // namespace gemlet::vulkan
