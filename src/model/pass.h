#pragma once

#include <algorithm>
#include <array>

#include "model/adapters.h"
#include "model/scratch.h"
#include "model/step.h"

namespace gemlet {

struct AdaptedRows {
  RowRange rows;
  int adapter = 0;
};

// What the layers share during one step.
struct Pass {
  Backend& backend;
  Scratch& scratch;
  const Step& step;

  Tensor x;                         // The residual stream, [rows, hidden], updated in place.
  std::array<KvRows, 2> in_flight;  // For full layers and for sliding ones: each kind has a donor whose keys must last.

  const Adapters* adapters = nullptr;
  std::span<const AdaptedRows> adapted{};  // The other rows have none.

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

  // The back end's products, with each row's adapter. `in` holds the step's rows from `first_row` on.
  void project(const Input& in, int first_row, std::span<const Projection> projections) const;
  void project(const Input& in, int first_row, const Weight& weight, Tensor out) const;
  Tensor project(const Input& in, int first_row, const Weight& weight) const;  // As a new temporary.
  void project_gated(const Input& in, int first_row, const Weight& gate, const Weight& up, Tensor out) const;
  void project_gated(const Input& in, int first_row, const Weight& gate, Tensor factor, Tensor out) const;

  bool adapts(const Weight& weight) const;  // In any row.
};

}  // namespace gemlet
