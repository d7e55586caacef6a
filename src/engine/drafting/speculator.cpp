#include "engine/drafting/speculator.h"

#include <utility>

#include "base/stopwatch.h"
#include "engine/drafting/assistant_drafter.h"
#include "engine/drafting/lookup_drafter.h"
#include "engine/drafting/simulated_drafter.h"

namespace gemlet {
namespace {

std::unique_ptr<Drafter> load_drafter(Backend& backend, const Decoder& target, const DraftSource& source) {
  if (source.off) return nullptr;
  if (source.assistant)
    return std::make_unique<AssistantDrafter>(backend, *source.assistant, target, source.sequences(backend));
  return std::make_unique<LookupDrafter>();
}

}  // namespace

Speculator::Speculator(Backend& backend, const Checkpoint& checkpoint, const Decoder& target, const DraftSource& source)
    : drafter_(simulate_if_asked(load_drafter(backend, target, source))),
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
void Speculator::keep_states(std::span<const KeptRow> rows) {
  if (depth() == 0 || rows.empty()) return;
  const Stopwatch stopwatch;
  tap_.fetch({rows.front().row, rows.back().row + 1 - rows.front().row});
  for (const auto& [row, length, state] : rows) {
    tap_.keep(row, state.target);
    state.length = length;
  }
  draft_seconds_ += stopwatch.seconds();
}

void Speculator::propose(std::span<const DraftOrder> orders) {
  std::vector<DraftOrder> possible;
  for (const DraftOrder& order : orders) {
    order.state.drafts.clear();
    if (order.most > 0 && order.state.length == order.cached.first_position) possible.push_back(order);
  }
  if (possible.empty()) return;
  const Stopwatch stopwatch;
  drafter_->propose(possible);
  draft_seconds_ += stopwatch.seconds();

  // What stands for a picture in the sequence need not be a token.
  const auto is_no_token = [&](int32_t id) { return id < 0 || id >= vocabulary_size_; };
  for (const DraftOrder& order : possible) {
    std::vector<int32_t>& drafts = order.state.drafts;
    drafts.erase(std::ranges::find_if(drafts, is_no_token), drafts.end());
  }
}

}  // namespace gemlet
