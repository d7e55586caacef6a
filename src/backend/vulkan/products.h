#pragma once

#include <set>

#include "backend/backend.h"
#include "backend/tower_ops.h"
#include "backend/vulkan/norms.h"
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
  bool may_round_weights = true;  // To float16.

  // With experts, `out` has a row for each choice, and so many choices in turn take each row of `in`.
  const Routing* routing = nullptr;
  int choices_per_input = 1;
  RowRange experts{};              // Those that may be there.
  const int32_t* lists = nullptr;  // [experts, 1 + rows of the routing], as list_choices.comp makes them.
};

// Products with weights of any format. Rows that decode take the short kernel, and all others the long one. Where
// they may, the first take the kernel on integer dot products, and the others that on cooperative matrices.
class Products {
 public:
  Products(Context& context, Norms& norms) : context_(context), queue_(context.queue), norms_(norms) {}

  uint64_t workspace_bytes(const StepSize& step, int tile_rows) const;
  uint64_t workspace_bytes(const TowerSize& size) const;
  void discard_workspace() { narrowed_.discard(); }

  void use_matrices(Encoding encoding) { on_matrices_.insert(encoding); }

  static bool can_take_dots(Encoding encoding) { return encoding == Encoding::q4_0 || encoding == Encoding::q6_k; }
  void use_dots(Encoding encoding) { on_dots_.insert(encoding); }
  void use_dots_at_any_size() { fewest_dotted_weights_ = 0; }

  // Leaves a format to the long kernel, which is the plainer.
  void avoid_short_kernel(Encoding encoding) { long_only_.insert(encoding); }
  bool avoids_short_kernel() const { return !long_only_.empty(); }

  void run(const Product& product);
  void run_together(std::span<const Product> products);  // They share their input, and no output is read by another.
  void add_low_rank(const Input& in, std::span<const LowRankProjection> projections);

 private:
  uint64_t narrowed_bytes(uint64_t rows, int cols) const;
  bool is_short(const Product& product) const;
  Input short_input(const Input& in, int outputs);
  void run_short(const Product& product);
  bool takes_dots(std::span<const Product> products) const;
  void run_dotted(std::span<const Product> products);
  bool takes_matrices(const Product& product) const;
  Input narrow(const Product& product);
  void run_long(Product product, std::optional<Input> narrowed);
  void overlap_if_apart(const Product& product);

  Context& context_;
  Queue& queue_;
  Norms& norms_;
  std::set<Encoding> long_only_;
  std::set<Encoding> on_matrices_;
  std::set<Encoding> on_dots_;

  // Rounding the inputs takes a dispatch, which only so many weights repay; or half as many, if it also does a norm.
  int64_t fewest_dotted_weights_ = 1 << 25;

  Workspace narrowed_{context_};
  Workspace normed_{context_};         // Or rounded, for integer dot products.
  std::optional<Product> last_short_;  // If the queue waited before it.
  uint64_t last_short_at_ = 0;         // The queue's count of commands after it.
};

}  // namespace gemlet::vulkan
