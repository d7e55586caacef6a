#include "engine/scheduler.h"

#include <algorithm>
#include <map>
#include <utility>

#include "base/fail.h"

namespace gemlet {
namespace {

// While others wait for their next token, a step should take about this long, but is not cut below a quarter of a
// chunk, where the rows would become too few to run well.
constexpr double kSharedStepSeconds = 0.25;
constexpr int kLeastChunkShare = 4;

// The shortest prompts go first, but in one step of so many the oldest does.
constexpr int kStepsPerOldest = 4;

// A prompt that is not the step's first joins it only whole, or with at least so many rows.
constexpr int kLeastJoiningRows = 16;

constexpr int kMostRestarts = 2;

using Occasion = PrefixIndex::Occasion;

}  // namespace

Scheduler::Scheduler(const Limits& limits, KvPool& pool, PrefixIndex& prefixes, StepMemory& memory)
    : limits_(limits), pool_(pool), prefixes_(prefixes), memory_(memory) {}

void Scheduler::add(Sequence& sequence) { entries_.push_back({sequence}); }

void Scheduler::remove(Sequence& sequence, bool is_spoilt) {
  Entry& entry = entry_of(sequence);
  is_spoilt ? prefixes_.forget(sequence.keys) : remember(sequence, Occasion::end);
  release(entry);
  entries_.remove_if([&](const Entry& other) { return &other == &entry; });
}

Scheduler::Entry& Scheduler::entry_of(const Sequence& sequence) {
  return *std::ranges::find_if(entries_, [&](const Entry& entry) { return &entry.sequence == &sequence; });
}

bool Scheduler::is_away(const Sequence& sequence) const {
  return std::ranges::any_of(entries_,
                             [&](const Entry& entry) { return &entry.sequence == &sequence && entry.errand; });
}

StepPlan Scheduler::plan(int drafts) {
  lacking_bytes_ = 0;
  uint64_t running_bytes = 0;
  for (Entry& entry : entries_) {
    entry.is_paused = entry.sequence.backlog >= Sequence::kMostBacklog;
    entry.is_planned = false;
    running_bytes += entry.sequence.cache.bytes();
  }
  const bool is_memory_awaited = memory_.make_way(running_bytes);
  for (Entry& entry : entries_) {
    if (!is_memory_awaited || !entry.is_running || !entry.is_paused || entry.errand) continue;
    preempt(entry);
    plan_.is_short_of_memory = true;  // The next plan can reclaim its blocks.
  }
  admit(is_memory_awaited);
  for (Entry& entry : entries_) {
    if (entry.is_active() && !entry.errand && !entry.is_planned) prepare(entry);
  }
  plan_rows(drafts);
  memory_.use_rest(lacking_bytes_);
  return std::exchange(plan_, {});
}

// Does what is due before the sequence's next rows.
void Scheduler::prepare(Entry& entry) {
  Sequence& sequence = entry.sequence;
  if (load_stored(entry)) return;
  if (!entry.breakpoints.empty() && entry.breakpoints.back() <= sequence.cache.length()) {
    std::erase_if(entry.breakpoints, [&](int length) { return length <= sequence.cache.length(); });
    if (limits_.keeps_prompts) remember(sequence, Occasion::breakpoint);
    if (limits_.saves_prompts) return send(entry, {Errand::Kind::save, &sequence});
  }
  if (sequence.unread() == 0 && sequence.limit == 0) return end(entry, FinishReason::length, nullptr);

  // One tower is at work at a time.
  const int rows = std::min(sequence.unread(), limits_.chunk);
  const auto is_encoding = [](const Entry& other) { return other.errand == Errand::Kind::encode; };
  while (sequence.lacks_soft_tokens(rows) && std::ranges::none_of(entries_, is_encoding)) {
    std::optional<EncoderWork> work;
    if (!secure(entry, [&] { return (work = memory_.reserve_encoder(sequence, rows)).has_value(); })) return;
    if (!work->runs.empty()) send(entry, {Errand::Kind::encode, &sequence, *std::move(work)});
  }
}

// Returns whether the sequence has been sent to load a file, or has failed.
bool Scheduler::load_stored(Entry& entry) {
  Sequence& sequence = entry.sequence;
  for (; !sequence.stored.empty(); sequence.stored.pop_back()) {
    const StoredPrompt& stored = sequence.stored.back();
    if (stored.length < *sequence.cached_tokens + kMaxDecodeRows || stored.length < sequence.cache.length()) continue;
    if (stored.proof && sequence.cache.length() < stored.proof->end()) return false;
    if (!stored.proof) sequence.cache = {};  // Or there might be no room for both.
    Errand errand{Errand::Kind::load, &sequence};
    try {
      if (!memory_.extend(errand.loaded, stored.length, pool_, plan_.copies)) {
        start_anew(entry);
        continue;
      }
    } catch (const Error&) {
      end(entry, FinishReason::cancelled, std::current_exception());
      return true;
    }
    errand.loaded.advance(stored.length);
    send(entry, std::move(errand));
    return true;
  }
  return false;
}

void Scheduler::send(Entry& entry, Errand errand) {
  entry.errand = errand.kind;
  plan_.errands.push_back(std::move(errand));
}

void Scheduler::come_back(Errand errand) {
  Sequence& sequence = *errand.sequence;
  Entry& entry = entry_of(sequence);
  entry.errand.reset();
  if (errand.kind != Errand::Kind::load) return;
  sequence.stored.pop_back();
  if (errand.is_loaded) {
    sequence.cache = std::move(errand.loaded);
    sequence.stored.clear();
    std::ranges::fill(sequence.soft_tokens, nullptr);
    std::erase_if(entry.breakpoints, [&](int length) { return length < sequence.cache.length(); });
    if (sequence.generated() == 0) sequence.cached_tokens = sequence.cache.length();
  } else {
    start_anew(entry);
  }
}

// After a file for which the sequence gave up its cache has come to nothing.
void Scheduler::start_anew(Entry& entry) {
  Sequence& sequence = entry.sequence;
  if (sequence.cache.length() > 0) return;
  int shared = 0;
  sequence.cache = best_start(entry, shared);
  if (sequence.generated() == 0) sequence.cached_tokens = sequence.cache.length();
}

void Scheduler::recall_unsent_errands() {
  for (const Errand& errand : plan_.errands) entry_of(*errand.sequence).errand.reset();
  plan_ = {};
}

int Scheduler::rows_to_next_stop(const Entry& entry) const {
  const Sequence& sequence = entry.sequence;
  int stop = entry.breakpoints.empty() ? sequence.length() - 1 : entry.breakpoints.back();
  if (!sequence.stored.empty() && sequence.stored.back().proof)
    stop = std::min(stop, sequence.stored.back().proof->end());
  return stop - sequence.cache.length();
}

int Scheduler::prompt_budget(int decoding) const {
  if (decoding == 0) return limits_.chunk;
  const auto in_time = static_cast<int>(std::min<double>(prompt_rows_per_second_ * kSharedStepSeconds, limits_.chunk));
  const int rows = std::max(in_time, divide_up(limits_.chunk, kLeastChunkShare));
  return std::max(rows - decoding, divide_up(limits_.chunk, 8));
}

void Scheduler::plan_rows(int drafts) {
  std::vector<Entry*> reading;
  std::vector<Entry*> decoding;
  for (int places = limits_.parallel; Entry & entry : entries_) {
    if (!entry.is_active() || places-- <= 0 || entry.errand || entry.is_planned) continue;
    const Sequence& sequence = entry.sequence;
    if (sequence.unread() == 0) {
      decoding.push_back(&entry);
    } else if (!sequence.lacks_soft_tokens(std::min(sequence.unread(), limits_.chunk))) {
      reading.push_back(&entry);
    }
  }

  std::map<const Entry*, int> rows_of;
  int budget = prompt_budget(static_cast<int>(decoding.size()));
  const auto sorted = reading.begin() + (!reading.empty() && ++prompt_steps_ % kStepsPerOldest == 0 ? 1 : 0);
  std::ranges::stable_sort(sorted, reading.end(), {}, [](const Entry* entry) { return entry->sequence.unread(); });
  for (const Entry* entry : reading) {
    const int wanted = rows_to_next_stop(*entry);
    // Scoring a row takes all the layers and the head.
    const int most =
        entry->sequence.is_scoring() && !decoding.empty() ? std::min(budget, limits_.drafted_rows) : budget;
    const int rows = budget > 0 ? entry->sequence.chunk_rows(std::min(wanted, most)) : 0;
    if (!rows_of.empty() && (rows > budget || rows < std::min(wanted, kLeastJoiningRows))) continue;
    rows_of[entry] = rows;
    budget -= rows;
  }

  // Drafts go only into steps without prompts, and each sequence gets a like share of the rows for them.
  int draft_rows = rows_of.empty() ? limits_.drafted_rows - static_cast<int>(decoding.size()) : 0;
  for (int left = static_cast<int>(decoding.size()); const Entry* entry : decoding) {
    const Sequence& sequence = entry->sequence;
    const int own =
        std::min({drafts, divide_up(std::max(draft_rows, 0), left--), sequence.limit - sequence.generated() - 1});
    rows_of[entry] = 1 + own;
    draft_rows -= own;
  }

  // The oldest are the first to get their memory, and may take that of the youngest.
  int step_rows = 0;
  for (Entry& entry : entries_) {
    if (!entry.is_running || !rows_of.contains(&entry)) continue;
    Sequence& sequence = entry.sequence;
    int rows = rows_of[&entry];
    const auto attempt = [&] {
      return memory_.reserve_step(step_rows + rows) && memory_.extend(sequence.cache, rows, pool_, plan_.copies);
    };
    // Drafts are not worth preempting for.
    const bool is_secured =
        secure(entry, [&] { return attempt() || (sequence.unread() == 0 && std::exchange(rows, 1) > 1 && attempt()); });
    if (!is_secured) continue;
    entry.is_planned = true;
    step_rows += rows;
    (sequence.unread() > 0 ? plan_.prompts : plan_.decodes).push_back({&sequence, rows});
  }

  // Rows that need logits must come last, and neighbours with one adapter share its products.
  for (std::vector<Feed>* feeds : {&plan_.prompts, &plan_.decodes}) {
    std::ranges::stable_sort(*feeds, {}, [](const Feed& feed) {
      return std::pair(feed.sequence->is_scoring(), feed.sequence->text.adapter.index);
    });
  }
}

// Repeats `attempt`, which takes memory, while there are others to preempt. After false, the sequence sits this step
// out.
bool Scheduler::secure(Entry& entry, const std::function<bool()>& attempt) {
  try {
    while (!attempt()) {
      Entry* victim = nullptr;
      bool is_alone = true;
      for (bool is_younger = false; Entry & other : entries_) {
        const bool holds_memory = other.is_running && &other != &entry;
        const bool can_go = holds_memory && !other.errand && !other.is_planned;
        if (can_go && (other.is_paused || (is_younger && !(victim && victim->is_paused)))) victim = &other;
        is_alone &= !holds_memory;
        is_younger |= &other == &entry;
      }
      if (victim) {
        preempt(*victim);
        continue;
      }
      plan_.is_short_of_memory = true;
      if (is_alone) give_up_alone(entry);
      return false;
    }
    return true;
  } catch (const Error&) {
    end(entry, FinishReason::cancelled, std::current_exception());
    return false;
  }
}

// Either others hold the memory for now, or the sequence's blocks lie scattered over slabs that it cannot fill.
void Scheduler::give_up_alone(Entry& entry) {
  const Sequence& sequence = entry.sequence;
  const uint64_t bytes = bytes_alone(sequence);
  if (bytes > memory_.room()) {
    memory_.check_limit(sequence, bytes);
    return preempt(entry);
  }
  if (pool_.bytes() <= bytes - extra_bytes(sequence)) return;
  if (++entry.restarts > kMostRestarts)
    fail(ErrorKind::memory, "the memory for this request could not be had; try again");
  release(entry);
}

void Scheduler::preempt(Entry& entry) {
  remember(entry.sequence, Occasion::end);
  release(entry);
}

void Scheduler::release(Entry& entry) {
  entry.is_running = false;
  entry.sequence.cache = {};
  std::ranges::fill(entry.sequence.soft_tokens, nullptr);
  for (Entry& other : entries_) {
    if (other.leader == &entry) other.leader = nullptr;
  }
}

void Scheduler::remember(const Sequence& sequence, Occasion occasion) {
  while (const uint64_t lacking = prefixes_.add(sequence.keys, sequence.cache, occasion)) {
    if (!memory_.reclaim(lacking, {})) return;
  }
}

void Scheduler::end(Entry& entry, FinishReason reason, std::exception_ptr error) {
  entry.is_planned = true;
  plan_.endings.push_back({&entry.sequence, reason, std::move(error)});
}

void Scheduler::advance(const StepPlan& plan, double seconds) {
  int rows = 0;
  for (const Feed& feed : plan.prompts) {
    rows += feed.rows;
    // A prompt that parts from this one in the middle can then start near there.
    const bool goes_on = feed.sequence->unread() > 0 && feed.rows > kMaxDecodeRows;
    if (limits_.keeps_prompts && goes_on) remember(*feed.sequence, Occasion::chunk);
  }
  // Only a step that ends with logits is known to have finished.
  if (rows >= limits_.chunk / 8 && rows > 0 && !plan.decodes.empty()) prompt_rows_per_second_ = rows / seconds;
}

}  // namespace gemlet
