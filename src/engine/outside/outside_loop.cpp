#include "engine/outside/outside_loop.h"

#include "base/stopwatch.h"
#include "os/machine.h"

namespace gemlet {

OutsideLoop::OutsideLoop(const Setup& setup, OutsideModel& model, Turns& turns)
    : model_(model),
      turns_(turns),
      picker_(setup.backend(), setup.checkpoint().config),
      worker_([this] { return step(); }) {}

void OutsideLoop::submit(Generation& generation) {
  {
    const std::lock_guard lock(arrivals_mutex_);
    arrivals_.push_back({&generation});
  }
  wake();
}

Worker::Next OutsideLoop::step() noexcept {
  const Turn turn(turns_);
  {
    const std::lock_guard lock(arrivals_mutex_);
    queue_.splice(queue_.end(), arrivals_);
  }
  for (auto entry = queue_.begin(); entry != queue_.end();) {
    if (const auto one = entry++; one->generation->is_withdrawn) finish(one, FinishReason::cancelled);
  }
  const auto entry =
      std::ranges::find_if(queue_, [](const Entry& any) { return any.generation->backlog < Sequence::kMostBacklog; });
  if (entry == queue_.end()) return Worker::Next::sleep;
  queue_.splice(queue_.end(), queue_, queue_.begin(), entry);

  std::exception_ptr error;
  try {
    double& seconds = entry->generation->generated() == 0 ? entry->prompt_seconds : entry->answer_seconds;
    const Stopwatch stopwatch;
    const std::optional<FinishReason> end = advance(*entry->generation);
    seconds += stopwatch.seconds();
    if (end) finish(entry, *end);
  } catch (...) {
    model_.forget();
    error = std::current_exception();
  }
  // Outside the handler, so that the request's thread is then the exception's only owner.
  if (error) finish(entry, FinishReason::cancelled, std::move(error));
  return Worker::Next::go_on;
}

// A prompt's last token is a step of its own, so that the rest can skip the layers that borrow their keys.
std::optional<FinishReason> OutsideLoop::advance(Generation& generation) {
  const bool is_scoring = generation.is_scoring();
  if (!is_scoring && generation.limit == 0) return FinishReason::length;
  const int last = generation.length() - 1;
  const RowRange positions = model_.step(generation, is_scoring ? generation.scored_rows : last);
  if (!generation.cached_tokens) generation.cached_tokens = positions.first;
  if (!is_scoring && positions.first == last) return pick(generation);

  if (is_scoring) score(generation, positions);
  if (const int cached = *generation.cached_tokens; generation.generated() == 0) {
    generation.mailbox.post(Progress{std::max(positions.end() - cached, 0), generation.prompt_tokens - cached});
  }
  return std::nullopt;
}

void OutsideLoop::score(Generation& generation, RowRange positions) {
  PromptScores scores;
  for (int& next = generation.scored_rows; next < positions.end() && generation.is_scoring(); ++next) {
    picker_.score(model_.logits(next - positions.first), std::span(generation.text.ids).subspan(next + 1, 1),
                  *generation.top_logprobs, scores);
  }
  generation.backlog += static_cast<int>(scores.size());
  generation.mailbox.post(std::move(scores));
}

std::optional<FinishReason> OutsideLoop::pick(Generation& generation) {
  picker_.begin();
  picker_.add(generation, 0);
  picker_.rank(model_.logits(0));
  Picked picked = picker_.pick(0);
  const std::optional<FinishReason> end = generation.ending_after(picked);
  ++generation.backlog;
  generation.mailbox.post(std::move(picked));
  return end;
}

void OutsideLoop::finish(std::list<Entry>::iterator entry, FinishReason reason, std::exception_ptr error) {
  Generation& generation = *entry->generation;
  Stats stats{.device = model_.limits().device,
              .prompt_tokens = generation.prompt_tokens,
              .cached_tokens = generation.cached_tokens.value_or(0),
              .peak_rss_bytes = peak_resident_bytes()};
  const auto per_second = [](int tokens, double seconds) { return seconds > 0 ? tokens / seconds : 0; };
  if (generation.generated() > 0) {
    stats.prefill_tps = per_second(stats.prompt_tokens - stats.cached_tokens, entry->prompt_seconds);
    stats.decode_tps = per_second(generation.generated() - 1, entry->answer_seconds);
  }
  queue_.erase(entry);
  generation.mailbox.post(Finished{reason, std::move(stats), std::move(error)});
}

}  // namespace gemlet
