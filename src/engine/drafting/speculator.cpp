#include "engine/drafting/speculator.h"

#include <utility>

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
      tap_(backend, target, drafter_ ? drafter_->needs() : StateRequest{}),
      vocabulary_size_(checkpoint.config.vocabulary_size),
      fixed_depth_(source.fixed_depth),
      chosen_by_user_(source.chosen_by_user) {}

void Speculator::restart() {
  controller_.restart(/*insist=*/chosen_by_user_);
  draft_seconds_ = 0;
}

void Speculator::record(DraftRound round) {
  round.draft_seconds = std::exchange(draft_seconds_, 0);
  controller_.record(round);
}

// Reading the state makes a GPU wait, which a plain step can do without.
void Speculator::keep_state(int row, int length, DraftState& state) {
  if (depth() == 0) return;
  const Stopwatch stopwatch;
  tap_.keep(row, state.target);
  state.length = length;
  draft_seconds_ += stopwatch.seconds();
}

void Speculator::propose(const DraftContext& context, int most, DraftState& state) {
  state.drafts.clear();
  if (most <= 0 || state.length != context.cached.first_position) return;
  const Stopwatch stopwatch;
  drafter_->propose(context, state.target, most, state.drafts);
  draft_seconds_ += stopwatch.seconds();

  // What stands for a picture in the sequence need not be a token.
  const auto is_no_token = [&](int32_t id) { return id < 0 || id >= vocabulary_size_; };
  state.drafts.erase(std::ranges::find_if(state.drafts, is_no_token), state.drafts.end());
}

}  // namespace gemlet
