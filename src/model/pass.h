#pragma once

#include <algorithm>
#include <array>

#include "model/scratch.h"
#include "model/step.h"

namespace gemlet {

// What the layers share during one step.
struct Pass {
  Backend& backend;
  Scratch& scratch;
  const Step& step;

  Tensor x;                         // The residual stream, [rows, hidden], updated in place.
  std::array<KvRows, 2> in_flight;  // For full layers and for sliding ones: each kind has a donor whose keys must last.
  std::span<KvRows> layer_caches;   // Room for one layer's cache of each sequence.

  bool is_tapped() const { return step.tap != nullptr; }

  // Calls work(tile) on pieces of `rows` small enough for the back end, with temporaries that end with the call.
  template <class Work>
  void for_each_tile(RowRange rows, Work work) const {
    const int tile_rows = backend.traits().tile_rows;
    for (int first = rows.first; first < rows.end(); first += tile_rows) {
      const ScratchScope temporaries(scratch);
      work(RowRange{first, std::min(tile_rows, rows.end() - first)});
    }
  }

  // in · weightᵀ, as a new temporary.
  Tensor project(const Input& in, const Weight& weight) const {
    const Tensor out = scratch.tensor(in.x.rows, weight.rows);
    backend.project(in, weight, out);
    return out;
  }
};

}  // namespace gemlet
