#include "model/pass.h"

#include "backend/tower_ops.h"

namespace gemlet {

void Pass::project(const Input& in, int first_row, std::span<const Projection> projections) const {
  backend.project(in, projections);
  const RowRange tile{first_row, in.x.rows};
  for (const auto& [rows, adapter] : adapted) {
    const int first = std::max(rows.first, tile.first);
    const RowRange own = RowRange{first, std::min(rows.end(), tile.end()) - first}.within(tile);
    if (own.count <= 0) continue;

    const ScratchScope temporaries(scratch);
    std::array<LowRankProjection, 3> changes;
    size_t count = 0;
    for (const auto& [weight, out] : projections) {
      const LowRank factors = adapters->factors(adapter, *weight);
      if (factors.rank > 0) changes[count++] = {factors, scratch.tensor(own.count, factors.rank), out.slice(own)};
    }
    if (count > 0) backend.add_low_rank({in.x.slice(own), in.norm}, std::span(changes).first(count));
  }
}

void Pass::project(const Input& in, int first_row, const Weight& weight, Tensor out) const {
  const Projection only{&weight, out};
  project(in, first_row, {&only, 1});
}

Tensor Pass::project(const Input& in, int first_row, const Weight& weight) const {
  const Tensor out = scratch.tensor(in.x.rows, weight.rows);
  project(in, first_row, weight, out);
  return out;
}

// An adapter's share comes before the gate, so there the back end cannot fuse the two.
void Pass::project_gated(const Input& in, int first_row, const Weight& gate, const Weight& up, Tensor out) const {
  if (!adapts(gate) && !adapts(up)) return backend.project_gated(in, gate, up, out);
  const ScratchScope temporaries(scratch);
  const Tensor factor = scratch.tensor(out.rows, out.cols);
  project(in, first_row, std::array{Projection{&gate, out}, Projection{&up, factor}});
  backend.tower_ops().gate(Gate::gelu, out, factor);
}

void Pass::project_gated(const Input& in, int first_row, const Weight& gate, Tensor factor, Tensor out) const {
  if (!adapts(gate)) return backend.project_gated(in, gate, factor, out);
  project(in, first_row, gate, out);
  backend.tower_ops().gate(Gate::gelu, out, factor);
}

bool Pass::adapts(const Weight& weight) const {
  return std::ranges::any_of(adapted,
                             [&](const AdaptedRows& run) { return adapters->factors(run.adapter, weight).rank > 0; });
}

}  // namespace gemlet
