#pragma once

#include <set>

#include "backend/tower_ops.h"
#include "backend/vulkan/weights.h"

namespace gemlet::vulkan {

// out = clamp(clamp(in) · weightᵀ); or gelu(in · weightᵀ) times either `factor` or in · upᵀ.
struct Product {
  Input in;
  Matrices weight;
  Tensor out;
  Matrices up{};
  Tensor factor{};
  Bounds input_bounds{};
  Bounds output_bounds{};

  // With experts, `out` has a row for each choice, and so many choices in turn take each row of `in`.
  const Routing* routing = nullptr;
  int choices_per_input = 1;
  RowRange experts{};              // Those that may be there.
  const int32_t* lists = nullptr;  // [experts, 1 + rows of the routing], as list_choices.comp makes them.
};

// Products with weights of any format. Rows that decode take the short kernel, and all others the long one.
class Products {
 public:
  explicit Products(Queue& queue) : queue_(queue) {}

  // Leaves a format to the long kernel, which is the plainer.
  void avoid_short_kernel(Encoding encoding) { long_only_.insert(encoding); }
  bool avoids_short_kernel() const { return !long_only_.empty(); }

  void run(const Product& product);
  void add_low_rank(const Input& in, std::span<const LowRankProjection> projections);

 private:
  bool is_short(const Product& product) const;
  void run_short(const Product& product);
  void run_long(const Product& product);

  Queue& queue_;
  std::set<Encoding> long_only_;
};

}  // namespace gemlet::vulkan
