#include "engine/loop.h"

#include "base/stopwatch.h"

namespace gemlet {
namespace {

std::optional<ErrorKind> kind_of(const std::exception_ptr& error) {
  try {
    if (error) std::rethrow_exception(error);
  } catch (const Error& known) {
    return known.kind();
  } catch (...) {  // NOLINT(bugprone-empty-catch): it has no kind.
  }
  return std::nullopt;
}

}  // namespace

EngineLoop::EngineLoop(const Setup& setup, const Ledgers& ledgers, Runner& runner, Turns& turns, DiskCache* disk,
                       std::optional<int32_t> turn_marker)
    : setup_(setup),
      runner_(runner),
      turns_(turns),
      scheduler_({.parallel = setup.plan().parallel(),
                  .chunk = setup.plan().prefill_chunk(),
                  .drafted_rows = std::min(setup.backend().traits().logit_rows, setup.plan().step_rows()),
                  .chunk_bytes = setup.plan().step_bytes(setup.plan().prefill_chunk()),
                  .keeps_prompts = setup.options().keep_prompts,
                  .saves_prompts = disk != nullptr,
                  .turn_marker = turn_marker},
                 runner.pool(), runner.prefixes(), runner.memory()),
      executor_(setup, runner),
      errands_(runner, turns, disk, [this] { wake(); }),
      worker_([this] { return step(); }),
      watches_{ledgers.host().watch([this] { wake(); }), ledgers.device().watch([this] { wake(); })} {}

void EngineLoop::submit(Generation& generation) {
  {
    const std::lock_guard lock(arrivals_mutex_);
    arrivals_.push_back(&generation);
  }
  wake();
}

Worker::Next EngineLoop::step() noexcept {
  const Turn turn(turns_);
  try {
    take_in();
    StepPlan plan = scheduler_.plan(executor_.draft_depth());
    const bool has_work = plan.has_step() || !plan.errands.empty() || !plan.endings.empty();
    for (Errand& errand : plan.errands) errands_.start(std::move(errand));
    if (plan.has_step()) {
      const Stopwatch stopwatch;
      executor_.run(plan);
      scheduler_.advance(plan, stopwatch.seconds());
    }
    for (const Ending& ending : plan.endings) finish(ending);
    return has_work ? Worker::Next::go_on : plan.is_short_of_memory ? Worker::Next::retry : Worker::Next::sleep;
  } catch (...) {
    fail_all();
    return generations_.empty() ? Worker::Next::sleep : Worker::Next::retry;
  }
}

// New requests, those back from an errand, and those that are no longer wanted.
void EngineLoop::take_in() {
  {
    const std::lock_guard lock(arrivals_mutex_);
    for (Generation* arrival : arrivals_) scheduler_.add(*generations_.emplace_back(arrival));
    arrivals_.clear();
  }
  for (Errand& errand : errands_.take_finished()) {
    const Ending failure{errand.sequence, FinishReason::cancelled, errand.error};
    scheduler_.come_back(std::move(errand));
    if (failure.error) finish(failure);
  }
  for (Generation* generation : std::vector(generations_)) {
    if (generation->is_withdrawn && !scheduler_.is_away(*generation)) finish({generation});
  }
}

void EngineLoop::finish(const Ending& ending) {
  Generation& generation = Generation::of(ending.sequence);
  const int length = generation.cache.length();
  Stats stats =
      generation.meter ? generation.meter->finish(generation.generated() - 1, length) : runner_.machine_stats(0);
  stats.prompt_tokens = generation.prompt_tokens;
  stats.cached_tokens = generation.cached_tokens.value_or(0);
  if (!setup_.drafter().off) {
    stats.drafted = generation.drafting.drafted;
    stats.accepted = generation.drafting.accepted;
  }
  const std::optional<ErrorKind> kind = kind_of(ending.error);
  scheduler_.remove(generation, /*is_spoilt=*/kind == ErrorKind::numeric || kind == ErrorKind::device);
  std::erase(generations_, &generation);
  generation.mailbox.post(
      Finished{ending.reason, std::move(stats), kind == ErrorKind::cancelled ? nullptr : ending.error});
}

// Planning failed, as when the device has, and may have left any cache half extended.
void EngineLoop::fail_all() {
  scheduler_.recall_unsent_errands();
  for (Generation* generation : std::vector(generations_)) {
    if (scheduler_.is_away(*generation)) continue;
    generation->cache = {};
    finish({generation, FinishReason::cancelled, std::current_exception()});
  }
}

}  // namespace gemlet
