#include "engine/drafting/speculator.h"

#include "base/stopwatch.h"
#include "engine/drafting/assistant_drafter.h"
#include "engine/drafting/lookup_drafter.h"

namespace gemlet {
namespace {

std::unique_ptr<Drafter> load_drafter(Backend& backend, const Decoder& target, const DraftSource& source) {
  if (source.off) return nullptr;
  if (source.assistant) return std::make_unique<AssistantDrafter>(backend, *source.assistant, target);
  return std::make_unique<LookupDrafter>();
}

}  // namespace

Speculator::Speculator(Backend& backend, const Checkpoint& checkpoint, const Decoder& target, const DraftSource& source)
    : drafter_(load_drafter(backend, target, source)),
      state_(backend, target, drafter_ ? drafter_->needs() : StateRequest{}),
      vocabulary_size_(checkpoint.config.vocabulary_size),
      fixed_depth_(source.fixed_depth),
      chosen_by_user_(source.chosen_by_user) {
  drafts_.reserve(kMaxDecodeRows);
}

void Speculator::begin_request() { controller_.begin_request(/*insist=*/chosen_by_user_); }

// Reading the state makes a GPU wait, which a plain step can do without.
void Speculator::keep_state(int row) {
  const Stopwatch stopwatch;
  if (depth() > 0) state_.keep(row);
  draft_seconds_ = stopwatch.seconds();
}

std::span<const int32_t> Speculator::propose(const DraftContext& context, int most) {
  const int wanted = std::min({most, kMaxDecodeRows - 1, depth()});
  if (!drafter_ || wanted <= 0) return {};

  const Stopwatch stopwatch;
  drafts_.clear();
  drafter_->propose(context, state_, wanted, drafts_);
  draft_seconds_ += stopwatch.seconds();

  // What stands for a picture in the sequence need not be a token.
  return {drafts_.begin(), std::ranges::find_if(drafts_, [&](int32_t id) { return id < 0 || id >= vocabulary_size_; })};
}

void Speculator::record(int drafted, int accepted, double step_seconds) {
  controller_.record({drafted, accepted, draft_seconds_, step_seconds});
}

}  // namespace gemlet
