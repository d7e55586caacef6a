#include "backend/vulkan/expert_mixer.h"

#include <algorithm>

#include "backend/vulkan/row_ops.h"

namespace gemlet::vulkan {
namespace {

constexpr int kUsualExperts = 128;

struct ListArgs {
  const int32_t* experts;
  int32_t* lists;
  int32_t choices;
  int32_t list_stride;
};

}  // namespace

uint64_t ExpertMixer::workspace_bytes(const StepSize& step) const {
  if (step.experts_per_row == 0) return 0;
  const uint64_t per_column = sizeof(float) * step.experts_per_row * std::max(step.rows, kMaxDecodeRows);
  return context_.footprint(per_column * step.expert_width) + context_.footprint(per_column * step.hidden) +
         context_.footprint(sizeof(int32_t) * kUsualExperts * (1 + step.rows));
}

void ExpertMixer::discard_workspace() {
  for (Workspace* workspace : {&lists_, &gated_, &results_}) workspace->discard();
}

void ExpertMixer::mix(const Mixture& mixture, const LoadedExperts& experts) {
  const auto& [gate, up, down] = experts.stacks;
  begin(mixture, experts.count);
  add({gate->matrices, up->matrices, down->matrices}, {0, experts.count});
  finish();
}

void ExpertMixer::mix(const Mixture& mixture, SlottedMatrices& slots, ExpertFeed& feed) {
  const int count = slots.experts();
  begin(mixture, count);
  for (auto arrived = feed.next(); !arrived.empty(); arrived = feed.next()) {
    std::vector<MatrixRecord> records(size_t{3} * count);  // Those of gate, of up and of down.
    cpu::ExpertMatrices matrices;
    for (const auto& [expert, slot] : arrived) {
      matrices = slots.in_slot(slot);
      records[expert] = uploader_.describe(matrices.gate);
      records[count + expert] = uploader_.describe(matrices.up);
      records[2 * count + expert] = uploader_.describe(matrices.down);
    }
    const MatrixRecord* sent = records_.send<MatrixRecord>(records);
    const bool begin_on_words =
        std::ranges::all_of(records, [](const MatrixRecord& record) { return record.data.is_multiple_of(4); });
    const auto stack = [&](int index, const Matrix& matrix) {
      return Matrices{
          Address(sent + ptrdiff_t{index} * count), matrix.format.encoding, matrix.rows, {}, begin_on_words};
    };
    const auto [lowest, highest] = std::ranges::minmax(arrived, {}, &SlottedExpert::expert);
    add({stack(0, matrices.gate), stack(1, matrices.up), stack(2, matrices.down)},
        {lowest.expert, highest.expert + 1 - lowest.expert});
    slots.protect_commands();
  }
  finish();
}

void ExpertMixer::begin(const Mixture& mixture, int experts) {
  mixture_ = mixture;
  listed_ = nullptr;
  const Routing& routing = mixture.routing;
  if (routing.rows <= kMaxDecodeRows && !products_.avoids_short_kernel()) return;
  const ListArgs args{routing.experts, lists_.reserve<int32_t>(static_cast<uint64_t>(experts) * (1 + routing.rows)),
                      routing.rows * routing.per_row, 1 + routing.rows};
  context_.queue.dispatch({"list_choices"}, {experts}, args);
  listed_ = args.lists;
}

void ExpertMixer::add(const std::array<Matrices, 3>& stacks, RowRange experts) {
  const auto& [gate, up, down] = stacks;
  const Routing& routing = mixture_.routing;
  const int choices = routing.rows * routing.per_row;
  const Tensor gated = gated_.tensor(choices, gate.rows);
  const Tensor results = results_.tensor(choices, down.rows);
  products_.run({.in = mixture_.in,
                 .weight = gate,
                 .out = gated,
                 .up = up,
                 .routing = &routing,
                 .choices_per_input = routing.per_row,
                 .experts = experts,
                 .lists = listed_});
  products_.run(
      {.in = {gated}, .weight = down, .out = results, .routing = &routing, .experts = experts, .lists = listed_});
}

void ExpertMixer::finish() {
  const auto& [in, routing, out] = mixture_;
  run_elementwise(context_.queue, {out,
                                   results_.tensor(routing.rows * routing.per_row, out.cols),
                                   {routing.weights, routing.rows, routing.per_row, routing.per_row},
                                   Elementwise::weighted_sum});
}

}  // namespace gemlet::vulkan
