#pragma once

#include <string_view>
#include <vector>

#include "checkpoint/config.h"
#include "model/pass.h"

namespace gemlet {

// Shows stages of one layer, or of no layer, to the tap of a pass.
//
// Back ends fuse many stages away. Those that the tap wants are computed again from their inputs, in memory that lasts
// for the call, so the pass itself is not disturbed and needs no more scratch.
class Probe {
 public:
  // The tensors given to it hold the pass's rows from `first_row` on. The pass must have a tap.
  Probe(const Pass& pass, int first_row, int layer = -1) : pass_(pass), first_row_(first_row), layer_(layer) {}

  void show(std::string_view name, Tensor x) const;

  // Normed over each run of `width` values, or over whole rows.
  void show_normed(std::string_view name, Tensor x, Norm norm, int width = 0) const;

  // Heads after their norm and RoPE.
  void show_turned(std::string_view name, Tensor heads, Norm norm, const LayerConfig& layer) const;

  void show_product(std::string_view name, const Input& in, const Weight& weight) const;
  void show_gelu_of_product(std::string_view name, const Input& in, const Weight& weight) const;
  void show_unscaled_rows(std::string_view name, const Weight& table) const;  // Those of the step's tokens.
  void show_integers(std::string_view name, const int32_t* values, int rows, int cols) const;

 private:
  // Rows in host memory.
  struct Rows {
    std::vector<float> values;
    int cols = 0;
  };

  Stage stage(std::string_view name) const { return layer_ < 0 ? Stage{name} : Stage{"layers", layer_, name}; }
  bool wanted(std::string_view name) const { return pass_.step.tap->wants(stage(name)); }
  int position_of(int row) const;

  Rows read(Tensor x) const;
  Rows normed(Tensor x, Norm norm, int width) const;
  Rows product(const Input& in, const Weight& weight) const;
  void record(std::string_view name, const Rows& rows) const;

  const Pass& pass_;
  int first_row_;
  int layer_;
};

}  // namespace gemlet
