#pragma once

#include <vector>

#include "backend/cpu/products.h"

namespace gemlet::cpu {

struct ExpertMatrices {
  Matrix gate;
  Matrix up;
  Matrix down;
};

// Backend::route for one row.
void route_row(std::span<const float> scores, const float* expert_scales, std::span<int32_t> experts, float* weights);

// Computes a Mixture from experts that are handed to it one by one, grouping the rows that chose each.
//
// Decode rows keep every expert's result and add them in rank order at the end, so the experts may come in any order.
// That would take too much memory for a prompt, whose results are added as they come, in the order of the experts.
class ExpertMixer {
 public:
  ExpertMixer(Workers& workers, Products& products) : workers_(workers), products_(products) {}

  void begin(const Mixture& mixture);
  void add(int expert, const ExpertMatrices& matrices);  // May keep a reference until the next flush.
  void flush();
  void finish();
  void discard_workspace();

 private:
  // Some of the rows that chose one expert, as a range of `choices_`.
  struct Slab {
    const ExpertMatrices* matrices;
    RowRange choices;
  };

  std::span<const int> choices_of(int expert) const;
  bool is_decoding() const { return mixture_.routing.rows <= kMaxDecodeRows; }
  void add_to_output(int choice, int result) const;  // `result` is a row of `result_rows_`.

  Workers& workers_;
  Products& products_;
  Mixture mixture_;
  std::vector<int> choices_;  // Indices into the routing, sorted by expert.
  std::vector<int> picks_;    // The row of each.
  std::vector<Slab> slabs_;
  int slab_rows_ = 0;
  std::vector<Product> batch_;
  Workspace gated_;
  Workspace results_;
  Tensor result_rows_;
};

}  // namespace gemlet::cpu
