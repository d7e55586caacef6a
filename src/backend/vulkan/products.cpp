#include "backend/vulkan/products.h"

#include <algorithm>
#include <utility>

namespace gemlet::vulkan {
namespace {

constexpr int kProductThreads = 256;
constexpr int kLongRows = 64;
constexpr int kLongOutputs = 128;

// A short product is spread over about this many threads, if its rows are long enough to give each some work.
constexpr int kBusyThreads = 1 << 17;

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
  const MatrixRecord* weight;
  const MatrixRecord* up;
  const float* factor;
  int32_t factor_stride;
  int32_t choices_per_input;
  const int32_t* choices = nullptr;
  Bounds input_bounds;
  Bounds output_bounds;
  int32_t team_size = 0;
  int32_t list_stride = 0;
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
bool is_aligned(const float* address) { return reinterpret_cast<uintptr_t>(address) % 16 == 0; }

}  // namespace

void Products::run(const Product& product) {
  if (product.up.records && product.up.encoding != product.weight.encoding) {
    Product half = product;
    half.weight = std::exchange(half.up, {});
    run(half);
    half.weight = product.weight;
    half.factor = product.out;
    return run(half);
  }
  is_short(product) ? run_short(product) : run_long(product);
}

bool Products::is_short(const Product& product) const {
  const auto& [x, norm] = product.in;
  if (product.routing) return product.lists == nullptr;
  return x.rows <= kMaxDecodeRows && !long_only_.contains(product.weight.encoding) && x.cols % 32 == 0 &&
         x.stride % 4 == 0 && is_aligned(x.data) && (!norm || is_aligned(norm->weight)) &&
         product.input_bounds == Bounds{};
}

// The size of a team fixes the order of the sums, so it must not depend on the number of rows.
void Products::run_short(const Product& product) {
  ProductArgs args(product);
  const int teams = divide_up(weight_rows(product), 4);
  const int copies = product.routing ? product.routing->per_row : 1;
  args.team_size = 32;
  while (args.team_size < kProductThreads && 2 * 8 * args.team_size <= product.in.x.cols &&
         args.team_size * teams * copies < kBusyThreads) {
    args.team_size *= 2;
  }
  if (product.routing) args.choices = product.routing->experts;
  const int rows = product.routing || product.out.rows == 1 ? 1 : 4;
  queue_.dispatch({"short_product", {static_cast<int32_t>(product.weight.encoding), rows}},
                  {divide_up(teams, kProductThreads / args.team_size), divide_up(product.out.rows, rows)}, args,
                  flops_of(product));
}

// A large one goes in parts that each fit a batch: so many rows, or so many experts.
void Products::run_long(const Product& product) {
  const Routing* routing = product.routing;
  const RowRange all = routing ? product.experts : RowRange{0, product.out.rows};
  const double flops = flops_of(product);
  const int step =
      round_up(divide_up(all.count, 1 + static_cast<int>(flops / queue_.batch_flops())), routing ? 1 : kLongRows);
  for (int first = all.first; first < all.end(); first += step) {
    const RowRange part{first, std::min(step, all.end() - first)};
    ProductArgs args(product);
    Groups groups{divide_up(weight_rows(product), kLongOutputs),
                  divide_up(routing ? routing->rows : part.count, kLongRows)};
    if (routing) {
      args.list_stride = 1 + routing->rows;
      args.choices = product.lists + ptrdiff_t{first} * args.list_stride;
      args.weight += first;
      if (args.up) args.up += first;
      groups.z = part.count;
    } else {
      args.x = args.x.slice(part);
      args.result = args.result.slice(part);
      if (args.factor) args.factor = product.factor.row(first);
    }
    if (first > all.first) queue_.overlap_next();
    queue_.dispatch({"long_product", {static_cast<int32_t>(product.weight.encoding)}}, groups, args,
                    flops * part.count / all.count);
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
