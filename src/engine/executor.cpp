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
    for (Feed& feed : plan.decodes) draft(feed);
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
    DraftRound round{.sequences = static_cast<int>(plan.decodes.size())};
    const std::vector<Verdict> verdicts = pick_all(plan, row, round);
    round.step_seconds = stopwatch.seconds();
    learn(plan, round, verdicts);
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
void Executor::draft(Feed& feed) {
  Generation& generation = Generation::of(feed.sequence);
  KvCache& cache = generation.cache;
  if (feed.rows == 1) return;
  const int most = cache.length() >= cache.earliest_length() + 2 ? feed.rows - 1 : 0;
  speculator_.propose({generation.text.ids, cache.span(0)}, most, generation.drafting);
  feed.drafts = generation.drafting.drafts;
  feed.rows = 1 + static_cast<int>(feed.drafts.size());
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
  for (int first = generation.scored_rows; first < end && !generation.is_withdrawn; first += kMaxDecodeRows) {
    const Tensor logits = runner_.decoder().logits({first + shift, std::min(kMaxDecodeRows, end - first)});
    for (int row = 0; row < logits.rows; ++row) {
      const int32_t next = generation.text.ids[first + row + 1];
      scores.push_back(picker_.score(logits.slice({row, 1}), next, *generation.top_logprobs));
    }
  }
  generation.scored_rows = std::max(generation.scored_rows, end);
  generation.backlog += static_cast<int>(scores.size());
  generation.mailbox.post(std::move(scores));
}

// The head takes as many sequences at a time as the back end has rows of logits for.
std::vector<Executor::Verdict> Executor::pick_all(StepPlan& plan, int first_row, DraftRound& round) {
  std::vector<Verdict> verdicts;
  for (std::span<const Feed> left = plan.decodes; !left.empty();) {
    std::vector<Generation*> group;
    int rows = 0;
    while (group.size() < left.size() && rows + left[group.size()].rows <= runner_.backend().traits().logit_rows) {
      rows += left[group.size()].rows;
      group.push_back(&Generation::of(left[group.size()].sequence));
    }
    picker_.begin(runner_.decoder().logits({first_row, rows}), group);

    for (int row = 0; const Feed& feed : left.first(group.size())) {
      int accepted = 0;
      bool goes_on = false;
      try {
        const std::optional<FinishReason> end = verify(feed, row, accepted);
        if (end) add_ending(plan, feed.sequence, *end);
        goes_on = !end;
      } catch (...) {
        add_ending(plan, feed.sequence, FinishReason::cancelled, std::current_exception());
      }
      feed.sequence->advance(1 + accepted);
      verdicts.push_back({first_row + row + accepted, goes_on});
      round.drafted += feed.rows - 1;
      round.accepted += accepted;
      round.misses += goes_on && accepted + 1 < feed.rows ? 1 : 0;
      row += feed.rows;
    }
    first_row += rows;
    left = left.subspan(group.size());
  }
  return verdicts;
}

// Each row is sampled as it would be without the drafts, and the next row counts only if its draft is what came, so
// that drafting changes neither the distribution nor a seed's tokens.
std::optional<FinishReason> Executor::verify(const Feed& feed, int row, int& accepted) {
  Generation& generation = Generation::of(feed.sequence);
  std::optional<FinishReason> end = pick(generation, row);
  while (!end && accepted + 1 < feed.rows && generation.text.ids.back() == feed.drafts[accepted]) {
    end = pick(generation, row + ++accepted);
  }
  generation.drafting.drafted += feed.rows - 1;
  generation.drafting.accepted += accepted;
  return end;
}

// Picks the next token, and says whether that ends the answer.
std::optional<FinishReason> Executor::pick(Generation& generation, int row) {
  Picked picked = picker_.pick(generation, row);
  const bool is_stop = picked.is_stop;
  if (generation.generated() == 1) generation.meter->end_prompt(generation.prompt_tokens - *generation.cached_tokens);
  ++generation.backlog;
  generation.mailbox.post(std::move(picked));
  if (is_stop) return FinishReason::stop;
  if (generation.guide.looping()) return FinishReason::repetition;
  if (generation.generated() == generation.limit) return FinishReason::length;
  return std::nullopt;
}

// A step's time says what drafts cost only beside others of the same sequences.
void Executor::learn(const StepPlan& plan, const DraftRound& round, std::span<const Verdict> verdicts) {
  const size_t decodes = plan.prompts.empty() ? plan.decodes.size() : 0;
  const bool is_steady = std::exchange(last_decodes_, decodes) == decodes && decodes > 0;
  if (!plan.endings.empty()) last_decodes_ = 0;
  is_steady ? speculator_.record(round) : speculator_.restart();

  if (decodes == 0 || std::cmp_greater_equal(decodes, runner_.backend().traits().logit_rows)) return;
  for (size_t i = 0; i < decodes; ++i) {
    Generation& generation = Generation::of(plan.decodes[i].sequence);
    if (verdicts[i].goes_on) speculator_.keep_state(verdicts[i].row, generation.cache.length(), generation.drafting);
  }
}

}  // namespace gemlet
