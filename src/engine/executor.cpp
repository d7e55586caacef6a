#include "engine/executor.h"

#include "base/stopwatch.h"

namespace gemlet {
namespace {

constexpr double kReportSeconds = 0.05;  // Waking many readers at each layer would slow a GPU.

void add_ending(StepPlan& plan, Sequence* sequence, FinishReason reason, std::exception_ptr error = nullptr) {
  if (std::ranges::count(plan.endings, sequence, &Ending::sequence) > 0) return;
  plan.endings.push_back({sequence, reason, std::move(error)});
}

int rows_in(std::span<const Feed> feeds) {
  int rows = 0;
  for (const Feed& feed : feeds) rows += feed.rows;
  return rows;
}

}  // namespace

Executor::Executor(const Setup& setup, Runner& runner)
    : runner_(runner),
      picker_(setup.backend(), setup.checkpoint().config),
      speculator_(setup.backend(), setup.checkpoint(), runner.decoder(), setup.drafter()) {}

void Executor::run(StepPlan& plan) {
  const auto is_scoring = [](const Feed& feed) { return feed.sequence->is_scoring(); };
  const std::span scored(std::ranges::find_if(plan.prompts, is_scoring), plan.prompts.end());
  bool has_copied = false;
  try {
    runner_.copy_blocks(plan.copies);
    has_copied = true;
    draft(plan.decodes);
    const Stopwatch stopwatch;
    forward(plan, rows_in(scored) + rows_in(plan.decodes));
    for (const Feed& feed : plan.prompts) feed.sequence->advance(feed.rows);

    int row = 0;
    for (const Feed& feed : scored) {
      try {
        score(feed, std::exchange(row, row + feed.rows));
      } catch (...) {
        add_ending(plan, feed.sequence, FinishReason::cancelled, std::current_exception());
      }
    }
    const std::vector<Verdict> verdicts = pick_all(plan, row);
    learn(plan, verdicts, stopwatch.seconds());
  } catch (...) {
    for (const std::vector<Feed>* feeds : {&plan.prompts, &plan.decodes}) {
      for (const Feed& feed : *feeds) {
        has_copied ? feed.sequence->cache.abandon() : feed.sequence->cache.rewind(0);
        add_ending(plan, feed.sequence, FinishReason::cancelled, std::current_exception());
      }
    }
  }
}

// The drafter looks two positions further back than the window, which a cache that was just rewound may not hold.
void Executor::draft(std::span<Feed> feeds) {
  std::vector<DraftOrder> orders;
  for (const Feed& feed : feeds) {
    if (feed.rows == 1) continue;
    Generation& generation = Generation::of(feed.sequence);
    KvCache& cache = generation.cache;
    const int most = cache.length() >= cache.earliest_length() + 2 ? feed.rows - 1 : 0;
    orders.push_back({generation.text.ids, cache.span(0), most, generation.drafting});
  }
  speculator_.propose(orders);
  for (Feed& feed : feeds) {
    if (feed.rows > 1) feed.drafts = Generation::of(feed.sequence).drafting.drafts;
    feed.rows = 1 + static_cast<int>(feed.drafts.size());
  }
}

void Executor::forward(const StepPlan& plan, int logit_rows) {
  std::vector<Feed> feeds = plan.prompts;
  feeds.insert(feeds.end(), plan.decodes.begin(), plan.decodes.end());
  for (const Feed& feed : feeds) Generation::of(feed.sequence).start_meter(runner_);

  const auto is_withdrawn = [](const Feed& feed) { return Generation::of(feed.sequence).is_withdrawn.load(); };
  Stopwatch since_report;
  const auto report = [&](float share) {
    if (plan.prompts.size() > 1 && since_report.seconds() < kReportSeconds) return;
    since_report = {};
    for (const auto& [sequence, rows, drafts] : plan.prompts) {
      const int cached = *sequence->cached_tokens;
      const int done = sequence->cache.length() + static_cast<int>(share * static_cast<float>(rows)) - cached;
      if (sequence->generated() > 0) continue;
      Generation::of(sequence).mailbox.post(Progress{std::max(done, 0), sequence->prompt_tokens - cached});
    }
  };
  runner_.step(feeds, logit_rows,
               {.should_stop = [&] { return std::ranges::all_of(feeds, is_withdrawn); },
                .on_progress = report,
                .tap = plan.prompts.empty() ? speculator_.tap() : nullptr});
}

// The feed's rows are the step's logit rows from `first_row` on.
void Executor::score(const Feed& feed, int first_row) {
  Generation& generation = Generation::of(feed.sequence);
  const int end = generation.cache.length();
  const int shift = first_row + feed.rows - end;  // From a position to a logit row.
  PromptScores scores;
  const int most = runner_.backend().traits().logit_rows;
  for (int first = generation.scored_rows; first < end && !generation.is_withdrawn; first += most) {
    const Tensor logits = runner_.decoder().logits({first + shift, std::min(most, end - first)});
    picker_.score(logits, std::span(generation.text.ids).subspan(first + 1, logits.rows), *generation.top_logprobs,
                  scores);
  }
  generation.scored_rows = std::max(generation.scored_rows, end);
  generation.backlog += static_cast<int>(scores.size());
  generation.mailbox.post(std::move(scores));
}

// The head takes as many sequences at a time as the back end has rows of logits for.
std::vector<Executor::Verdict> Executor::pick_all(StepPlan& plan, int first_row) {
  std::vector<Verdict> verdicts;
  for (const Feed& feed : plan.decodes) verdicts.push_back({&feed, std::exchange(first_row, first_row + feed.rows)});
  for (auto first = verdicts.begin(); first != verdicts.end();) {
    const int end_row = first->first_row + runner_.backend().traits().logit_rows;
    const auto end = std::find_if(first, verdicts.end(),
                                  [&](const Verdict& one) { return one.first_row + one.feed->rows > end_row; });
    verify(plan, {std::exchange(first, end), end});
  }
  for (const Verdict& verdict : verdicts) {
    Generation& generation = verdict.generation();
    generation.advance(1 + verdict.accepted);
    generation.drafting.drafted += verdict.feed->rows - 1;
    generation.drafting.accepted += verdict.accepted;
  }
  return verdicts;
}

// Each row is sampled as it would be without the drafts, and the next row counts only if its draft is what came, so
// that drafting changes neither the distribution nor a seed's tokens. The sequences go through their rows together.
void Executor::verify(StepPlan& plan, std::span<Verdict> verdicts) {
  const int first_row = verdicts.front().first_row;
  const Tensor logits =
      runner_.decoder().logits({first_row, verdicts.back().first_row + verdicts.back().feed->rows - first_row});
  runner_.backend().flush();  // The guides make their masks while a device runs the step.

  std::vector<Verdict*> left;
  for (Verdict& verdict : verdicts) left.push_back(&verdict);
  const auto keep_if = [&](const auto& attempt) {
    std::vector<Verdict*> kept;
    for (size_t i = 0; i < left.size(); ++i) {
      try {
        if (attempt(*left[i], i)) kept.push_back(left[i]);
      } catch (...) {
        add_ending(plan, left[i]->feed->sequence, FinishReason::cancelled, std::current_exception());
        left[i]->goes_on = false;
      }
    }
    left = std::move(kept);
  };
  while (!left.empty()) {
    picker_.begin();
    keep_if([&](const Verdict& verdict, size_t /*index*/) {
      picker_.add(verdict.generation(), verdict.row() - first_row);
      return true;
    });
    picker_.rank(logits);
    keep_if([&](Verdict& verdict, size_t index) {
      const auto& [sequence, rows, drafts] = *verdict.feed;
      const std::optional<FinishReason> end = deliver(verdict.generation(), picker_.pick(index));
      if (end) add_ending(plan, sequence, *end);
      verdict.goes_on = !end;
      if (end || verdict.accepted + 1 == rows || sequence->text.ids.back() != drafts[verdict.accepted]) return false;
      ++verdict.accepted;
      return true;
    });
  }
  courier_.ring();
}

// Says whether the token ends the answer.
std::optional<FinishReason> Executor::deliver(Generation& generation, Picked picked) {
  const std::optional<FinishReason> end = generation.ending_after(picked);
  if (generation.generated() == 1) generation.meter->end_prompt(generation.prompt_tokens - *generation.cached_tokens);
  ++generation.backlog;
  courier_.post(generation.mailbox, std::move(picked));
  return end;
}

// A step's time says what drafts cost only beside others of the same sequences.
void Executor::learn(const StepPlan& plan, std::span<const Verdict> verdicts, double seconds) {
  DraftRound round{.step_seconds = seconds, .sequences = static_cast<int>(verdicts.size())};
  std::vector<KeptRow> kept;
  for (const Verdict& verdict : verdicts) {
    round.drafted += verdict.feed->rows - 1;
    round.accepted += verdict.accepted;
    if (!verdict.goes_on) continue;
    round.misses += verdict.accepted + 1 < verdict.feed->rows ? 1 : 0;
    kept.push_back({verdict.row(), verdict.generation().cache.length(), verdict.generation().drafting});
  }
  const size_t decodes = plan.prompts.empty() ? verdicts.size() : 0;
  const bool is_steady = std::exchange(last_decodes_, decodes) == decodes && decodes > 0;
  if (!plan.endings.empty()) last_decodes_ = 0;
  is_steady ? speculator_.record(round) : speculator_.restart();
  if (decodes > 0 && std::cmp_less(decodes, runner_.backend().traits().logit_rows)) speculator_.keep_states(kept);
}

}  // namespace gemlet
