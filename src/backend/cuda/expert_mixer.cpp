#include "backend/cuda/expert_mixer.h"

#include <algorithm>

namespace gemlet::cuda {

uint64_t ExpertMixer::workspace_bytes(const StepSize& step) {
  const uint64_t per_column = step.experts_per_row * std::max(sizeof(float) * std::min(step.rows, kMaxDecodeRows),
                                                              sizeof(uint16_t) * step.rows);
  return kPaging.footprint(per_column * step.expert_width) + kPaging.footprint(per_column * step.hidden);
}

AnyRows ExpertMixer::rows_by_choice(Workspace& workspace, int cols) const {
  const uint64_t value_bytes = is_short() ? sizeof(float) : sizeof(uint16_t);
  return {workspace.reserve<uint8_t>(value_bytes * choices() * cols), cols, !is_short()};
}

void ExpertMixer::begin(const Mixture& mixture, int experts) {
  mixture_ = mixture;
  if (!is_short()) rounded_ = long_products_.round(mixture.in);
  row_ops_.note_write(mixture.out);
  if (is_short()) return;
  const int batch_rows = blocks_.batch_rows(choices(), experts);
  const int batch_count = choices() / batch_rows + std::min(experts, choices());
  sorted_ = {mixture.routing, sorted_choices_.reserve<int32_t>(choices()), batches_.reserve<ExpertBatch>(batch_count),
             batch_count, batch_rows};
  gpu_.queue.launch(sort_choices_kernel(), 1, sorted_);
}

void ExpertMixer::add(const TiledExpert& first, const ExpertPlaces& places) {
  const Routing& routing = mixture_.routing;
  const AnyRows gated = rows_by_choice(gated_, first.gate.rows);
  const AnyRows results = rows_by_choice(results_, first.down.rows);
  if (is_short()) {
    const auto tensor = [&](const AnyRows& rows) {
      return Tensor{static_cast<float*>(rows.data), choices(), rows.stride, rows.stride};
    };
    const auto by_expert = [&](const Input& in, int choices_per_input, bool experts_are_known) {
      StreamArgs args = ShortProducts::begin(in);
      args.experts = routing.experts;
      args.choices_per_input = choices_per_input;
      args.experts_are_known = experts_are_known;
      args.places = places;
      return args;
    };
    short_products_.launch_gated(by_expert(mixture_.in, routing.per_row, false), first.gate, first.up, tensor(gated));
    short_products_.launch(by_expert({tensor(gated)}, 1, true), first.down, tensor(results));
    return;
  }

  const auto multiply = [&](const void* in, int choices_per_input, const TiledMatrix& weight, AnyRows out,
                            const uint8_t* up, AnyRows factor) {
    const BlockArgs args{static_cast<const uint16_t*>(in),
                         choices(),
                         weight.cols,
                         {{weight.tiles, out, weight.rows}},
                         up,
                         factor,
                         /*rounded=*/nullptr,
                         sorted_.batches,
                         sorted_.sorted_choices,
                         choices_per_input,
                         places};
    blocks_.multiply_batches(args, weight.layout, sorted_.batch_rows, sorted_.batch_count);
  };
  if (first.gate.layout == first.up.layout) {
    multiply(rounded_, routing.per_row, first.gate, gated, first.up.tiles, {});
  } else {
    multiply(rounded_, routing.per_row, first.up, gated, nullptr, {});
    multiply(rounded_, routing.per_row, first.gate, gated, nullptr, gated);
  }
  multiply(gated.data, 1, first.down, results, nullptr, {});
}

void ExpertMixer::finish() {
  row_ops_.add(RowSum{rows_by_choice(results_, mixture_.out.cols), mixture_.routing.per_row, mixture_.routing.weights,
                      mixture_.out});
}

}  // namespace gemlet::cuda
