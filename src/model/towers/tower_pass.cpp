#include "model/towers/tower_pass.h"

#include <algorithm>
#include <cmath>

#include "base/fail.h"
#include "os/pages.h"

namespace gemlet {
namespace {

uint64_t scratch_bytes(const TowerNeeds& needs) {
  constexpr int kMostTensors = 32;
  return sizeof(float) * needs.scratch_floats + kMostTensors * Scratch::kAlignment;
}

}  // namespace

TowerPass::TowerPass(TowerWeights& tower, const EncodeOptions& options, const TowerNeeds& needs, float rms_epsilon)
    : weights(tower),
      backend(tower.backend()),
      ops(backend.tower_ops()),
      scratch(backend, scratch_bytes(needs)),
      tap(options.tap),
      epsilon(rms_epsilon),
      options_(options) {
  if (options_.residency == Residency::one_layer) weights.release();
  ops.reserve_workspace(needs.ops);
}

TowerPass::~TowerPass() {
  if (options_.residency == Residency::one_layer) weights.release();
  backend.discard_workspace();
}

uint64_t TowerPass::working_bytes(const TowerWeights& tower, const TowerNeeds& needs, uint64_t result_floats) {
  return with_page_tables(scratch_bytes(needs) + sizeof(float) * (needs.host_floats + result_floats)) +
         tower.backend().tower_ops().workspace_bytes(needs.ops);
}

void TowerPass::between_layers(int done, int layers) {
  if (options_.residency == Residency::one_layer) weights.release();
  if (options_.on_progress) options_.on_progress(done, layers);
}

std::vector<float> TowerPass::embed(std::string_view embedder, Tensor x) {
  const Module module(*this, embedder);
  const StoredTensor& projection = weights.stored(module.name("embedding_projection"));
  std::vector<float> tokens(static_cast<size_t>(x.rows) * projection.rows);
  for_each_tile(x.rows, [&](RowRange tile) {
    const ScratchScope temporaries(scratch);
    const Tensor out = scratch.tensor(tile.count, projection.rows);
    ops.linear({x.slice(tile), Norm{nullptr, epsilon}}, weights.linear(module.name("embedding_projection")), out);
    module.at(tile).show("", out);
    backend.read(&tokens[static_cast<size_t>(tile.first) * out.cols], out.data, sizeof(float) * out.rows * out.cols);
  });
  if (!std::ranges::all_of(tokens, [](float value) { return std::isfinite(value); })) {
    fail(ErrorKind::numeric, "{} gave values that are not numbers; {} may be damaged, so download it again", embedder,
         projection.data.file->path().string());
  }
  return tokens;
}

void Module::linear(std::string_view part, const Input& in, Tensor out) const {
  const std::string whole = name(part);
  pass_.between_ops();
  pass_.ops.linear(in, pass_.weights.linear(whole), out);
  if (pass_.weights.has(whole + ".bias"))
    pass_.ops.shift_and_scale(out, pass_.weights.vector(whole + ".bias"), nullptr);
  show(part, out);
}

Tensor Module::linear(std::string_view part, const Input& in) const {
  const Tensor out = pass_.scratch.tensor(in.x.rows, pass_.weights.stored(name(part)).rows);
  linear(part, in, out);
  return out;
}

}  // namespace gemlet
