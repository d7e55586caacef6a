#include "engine/batch.h"

#include <utility>

#include "base/numbers.h"
#include "base/stopwatch.h"
#include "gemlet/error.h"

namespace gemlet {
namespace {

// A request starts only if the running ones, and it, have room to grow by this much.
constexpr int kHeadroomTokens = 256;

// While others wait for their next token, a chunk is cut to this share of its length.
constexpr int kSharedChunkDivisor = 4;

// However few rows a step has, it takes about as long as one of so many.
constexpr int kStepCostRows = 64;

}  // namespace

Batch::Batch(const Setup& setup, Runner& runner, std::optional<int32_t> turn_marker, Post post)
    : setup_(setup),
      plan_(setup.plan()),
      runner_(runner),
      turn_marker_(turn_marker),
      post_(std::move(post)),
      picker_(setup.backend(), setup.checkpoint().config),
      speculator_(setup.backend(), setup.checkpoint(), runner.decoder(), setup.drafter()) {
  if (!setup.options().cache_dir.empty()) store_.emplace(setup);
}

void Batch::turn() noexcept {
  drop_stopped();
  admit();
  std::vector<Job*> reading;
  std::vector<Job*> decoding;
  for (Job* job : running_) (job->unread() > 0 || !job->waypoints.empty() ? reading : decoding).push_back(job);

  // While there are prompts to read, decoding gets a third of the time, and at least one step after each chunk.
  const Stopwatch stopwatch;
  if (!reading.empty() && (decoding.empty() || owed_to_decoding_ <= 0)) {
    read_prompts(reading);
    owed_to_decoding_ = stopwatch.seconds() / 2;
  } else if (running_.size() == 1) {
    decode_alone(*running_.front());
  } else if (!decoding.empty()) {
    std::ranges::stable_sort(decoding, {}, [](const Job* job) { return job->text.adapter.index; });
    const size_t most = setup_.backend().traits().most_sequences;
    for (size_t first = 0; first < decoding.size(); first += most) {
      decode_together(std::span(decoding).subspan(first, std::min(most, decoding.size() - first)));
    }
    owed_to_decoding_ -= stopwatch.seconds();
  }
}

void Batch::drop_stopped() {
  std::vector<Job*> jobs = running_;
  jobs.insert(jobs.end(), waiting_.begin(), waiting_.end());
  for (Job* job : jobs) {
    try {
      if (job->is_stopped()) finish(*job, FinishReason::cancelled);
    } catch (...) {
      fail_with_current_error(*job);
    }
  }
}

// Requests start in the order they came. If their caches outgrow the memory, the youngest goes back to the head of the
// queue, and later reads again whatever has been dropped of its sequence.
void Batch::admit() {
  bool has_room = true;
  while (running_.size() > 1 && !fits(nullptr)) {
    runner_.release(*std::exchange(running_.back()->sequence, nullptr));
    waiting_.push_front(running_.back());
    running_.pop_back();
    has_room = false;  // Not before a step has trimmed the sequence that was released.
  }
  while (has_room && !waiting_.empty() && std::ssize(running_) < setup_.options().parallel &&
         (running_.empty() || fits(waiting_.front()))) {
    Job& job = *running_.emplace_back(waiting_.front());
    waiting_.pop_front();
    try {
      begin(job);
    } catch (...) {
      fail_with_current_error(job);
    }
  }
}

bool Batch::fits(const Job* newcomer) const {
  uint64_t caches = 0;
  uint64_t towers = 0;
  const auto count = [&](const Job& job) {
    const int length = std::min(job.length() + (newcomer ? kHeadroomTokens : 1), job.prompt_tokens + job.limit);
    caches += plan_.sequence_bytes(std::max(length, job.sequence ? job.sequence->cache().high_water() : 0));
    if (newcomer) towers = std::max(towers, runner_.tower_bytes(job.text, job.sequence ? job.sequence->length() : 0));
  };
  for (const Job* job : running_) count(*job);
  if (newcomer) count(*newcomer);
  return std::cmp_less_equal(caches + towers + runner_.set_aside_bytes(),
                             plan_.spare_bytes(std::max(plan_.prefill_chunk(), plan_.decode_rows())));
}

void Batch::begin(Job& job) {
  const bool is_new = !job.meter;
  if (is_new) job.meter.emplace(runner_);
  const std::vector<TokenKey> keys = keys_of(job.text, {0, job.is_scoring() ? job.scored_rows : job.length() - 1});
  const PrefixCache::Match match = runner_.acquire(keys);
  job.sequence = match.sequence;
  if (store_) store_->extend(*job.sequence, job.text, keys, runner_, warn(job));
  if (is_new) job.cached_tokens = job.sequence->length();
  plan_waypoints(job, match.shared);
}

// A later prompt is likeliest to part from this one where its answer begins, where its last question does, where the
// system's turn ends, and where this one parted from another. Stopping at any but the first costs a step, so it is only
// done where the rings could not go back anyway, and enough would be saved.
void Batch::plan_waypoints(Job& job, int shared) const {
  job.waypoints.clear();
  if (job.generated() > 0) return;
  const int end = job.length() - 1;
  if ((setup_.options().keep_prompts || store_) && job.sequence->cache().earliest_length(end) > 0) {
    std::vector<int> turns;
    for (int position = 0; position < end; ++position) {
      if (job.text.ids[position] == turn_marker_) turns.push_back(position);
    }
    std::vector<int> partings = {shared};
    if (turns.size() > 2) partings.insert(partings.end(), {turns[1], turns[turns.size() - 2]});
    std::ranges::sort(partings);

    const int least_saved = std::ranges::max(setup_.checkpoint().config.layers, {}, &LayerConfig::window).window / 2;
    for (int previous = job.sequence->length(); const int parting : partings) {
      if (parting - previous <= least_saved || parting + kMaxDecodeRows >= end) continue;
      job.waypoints.push_back(previous = parting);
    }
  }
  job.waypoints.push_back(end);
  std::ranges::reverse(job.waypoints);
}

// The prompts take turns. Short ones share a turn, or a crowd of them would join the decoding only one at a step.
void Batch::read_prompts(std::span<Job* const> jobs) {
  const int chunk = running_.size() > 1 ? divide_up(plan_.prefill_chunk(), kSharedChunkDivisor) : plan_.prefill_chunk();
  int rows = 0;
  for (size_t i = 0; i < jobs.size() && rows < chunk; ++i) {
    Job& job = *jobs[chunks_read_ % jobs.size()];
    if (i > 0 && rows + job.unread() > chunk) return;
    ++chunks_read_;
    rows += std::max(job.unread(), kStepCostRows);
    read_chunk(job, chunk);
  }
}

void Batch::read_chunk(Job& job, int most_rows) {
  const int first = job.sequence->length();
  const int wanted = job.waypoints.empty() ? job.unread() : job.waypoints.back() - first;
  Feed feed{job.sequence, &job.text, wanted};
  feed.rows = Runner::chunk_rows(feed, most_rows);
  const auto on_progress = [&](float share) {
    const int done = first + static_cast<int>(share * static_cast<float>(feed.rows)) - job.cached_tokens;
    if (job.generated() == 0) post_(job, Progress{std::max(done, 0), job.prompt_tokens - job.cached_tokens});
  };
  try {
    const int logit_rows = job.is_scoring() ? std::max(first + feed.rows - job.scored_rows, 0) : 0;
    if (feed.rows > 0) runner_.step({&feed, 1}, logit_rows, {[&] { return job.is_stopped(); }, on_progress});
    if (logit_rows > 0) score_chunk(job, {job.scored_rows, logit_rows});
    if (!job.waypoints.empty() && job.waypoints.back() <= job.sequence->length()) {
      pass_waypoint(job);
    } else if (setup_.options().keep_prompts && feed.rows > kMaxDecodeRows) {
      runner_.remember(*job.sequence, false);  // A step that is cancelled can fall back on this.
    }
    if (job.waypoints.empty() && job.limit == 0) finish(job, FinishReason::length);
  } catch (...) {
    fail_with_current_error(job);
  }
}

// `positions` are the logit rows of the last step.
void Batch::score_chunk(Job& job, RowRange positions) {
  PromptScores scores;
  for (int first = 0; first < positions.count; first += kMaxDecodeRows) {
    throw_if_stopped(job.should_stop);
    const Tensor logits = runner_.decoder().logits({first, std::min(kMaxDecodeRows, positions.count - first)});
    for (int row = 0; row < logits.rows; ++row) {
      const int32_t next = job.text.ids[positions.first + first + row + 1];
      scores.push_back(picker_.score(logits.slice({row, 1}), next, *job.top_logprobs));
    }
  }
  job.scored_rows = positions.end();
  post_(job, std::move(scores));
}

void Batch::pass_waypoint(Job& job) {
  job.waypoints.pop_back();
  if (setup_.options().keep_prompts) runner_.remember(*job.sequence, true);
  if (store_) store_->save(*job.sequence, warn(job));
}

// The drafts are rows of the same step. Each row is sampled as it would be without them, and the next row counts only
// if its draft is what came, so that drafting changes neither the distribution nor a seed's tokens.
void Batch::decode_alone(Job& job) {
  try {
    const bool goes_on = drafting_for_ == &job && drafting_step_ == runner_.step_count();
    if (!goes_on) speculator_.begin_request();
    const int length = job.length();
    const int most = std::min(kMaxDecodeRows, job.limit - job.generated()) - 1;
    const std::span<const int32_t> drafts =
        goes_on && most > 0 ? speculator_.propose({job.text.ids, job.sequence->cache()}, most) : std::span<int32_t>();

    const Stopwatch stopwatch;
    const Feed feed{job.sequence, &job.text, 1 + static_cast<int>(drafts.size())};
    job.text.ids.insert(job.text.ids.end(), drafts.begin(), drafts.end());
    runner_.step({&feed, 1}, feed.rows, {.tap = speculator_.tap()});
    job.text.ids.resize(length);

    picker_.begin(runner_.decoder().logits({0, feed.rows}), running_);
    int accepted = 0;
    std::optional<FinishReason> end = advance(job, 0);
    while (!end && accepted + 1 < feed.rows && job.text.ids.back() == drafts[accepted]) {
      end = advance(job, ++accepted);
    }
    job.sequence->cache().rewind(length + accepted);
    job.drafted += feed.rows - 1;
    job.accepted += accepted;
    if (end) return finish(job, *end);

    if (goes_on) speculator_.record(feed.rows - 1, accepted, stopwatch.seconds());
    speculator_.keep_state(accepted);
    drafting_for_ = &job;
    drafting_step_ = runner_.step_count();
  } catch (...) {
    fail_with_current_error(job);
  }
}

void Batch::decode_together(std::span<Job* const> jobs) {
  std::vector<Feed> feeds;
  for (Job* job : jobs) feeds.push_back({job->sequence, &job->text, 1});
  const int rows = static_cast<int>(jobs.size());
  int row = 0;
  try {
    runner_.step(feeds, rows, {});
    for (const int most = setup_.backend().traits().logit_rows; row < rows; ++row) {
      if (const int count = std::min(most, rows - row); row % most == 0) {
        picker_.begin(runner_.decoder().logits({row, count}), jobs.subspan(row, count));
      }
      try {
        if (const auto end = advance(*jobs[row], row % most)) finish(*jobs[row], *end);
      } catch (...) {
        fail_with_current_error(*jobs[row]);
      }
    }
  } catch (...) {
    for (Job* job : jobs.subspan(row)) fail_with_current_error(*job);
  }
}

// Picks the job's next token, and says whether that ends it.
std::optional<FinishReason> Batch::advance(Job& job, int row) {
  Picked picked = picker_.pick(job, row);
  const bool is_stop = picked.is_stop;
  if (job.generated() == 1) job.meter->end_prompt(job.prompt_tokens - job.cached_tokens);
  post_(job, std::move(picked));
  if (is_stop) return FinishReason::stop;
  if (job.guide.looping()) return FinishReason::repetition;
  if (job.generated() == job.limit) return FinishReason::length;
  return std::nullopt;
}

void Batch::finish(Job& job, FinishReason reason, std::exception_ptr error) {
  Stats stats = job.meter ? job.meter->finish(job.generated() - 1, job.sequence) : runner_.machine_stats(nullptr);
  stats.prompt_tokens = job.prompt_tokens;
  stats.cached_tokens = job.cached_tokens;
  if (!setup_.drafter().off) {
    stats.drafted = job.drafted;
    stats.accepted = job.accepted;
  }
  if (job.sequence) runner_.release(*job.sequence);
  if (drafting_for_ == &job) drafting_for_ = nullptr;
  std::erase(running_, &job);
  std::erase(waiting_, &job);
  post_(job, Finished{reason, std::move(stats), std::move(error)});
}

void Batch::fail_with_current_error(Job& job) {
  try {
    throw;
  } catch (const Error& error) {
    if (error.kind() == ErrorKind::cancelled) return finish(job, FinishReason::cancelled);
    if (error.kind() == ErrorKind::numeric && job.sequence) job.sequence->clear();  // The cache may be spoilt too.
    finish(job, FinishReason::cancelled, std::current_exception());
  } catch (...) {
    finish(job, FinishReason::cancelled, std::current_exception());
  }
}

PromptStore::Warn Batch::warn(Job& job) {
  return [this, &job](std::string text) { post_(job, std::move(text)); };
}

}  // namespace gemlet
