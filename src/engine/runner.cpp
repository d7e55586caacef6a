#include "engine/runner.h"

#include "base/fail.h"
#include "base/units.h"
#include "gemlet/limits.h"
#include "media/resizer.h"
#include "os/machine.h"

namespace gemlet {
namespace {

constexpr int32_t kPad = 0;  // What a slot is looked up as, for its per-layer inputs.

constexpr uint64_t kBytesPerSlot = uint64_t{3} * media::kCell * media::kCell;  // Of pixels. Sound takes less.

// Beside the running requests, so many conversations can be taken up again.
constexpr int kIdleSequences = 7;

// Earlier prompts get this share of the spare memory. The rest is for expert slots, or is not taken at all.
constexpr int kIdleShare = 4;

std::string block_refusal(int tokens, const MemoryPlan& plan) {
  return fmt::format("there is no room to read a picture of {} tokens; raise {} or lower --image-tokens", tokens,
                     plan.budget().flag);
}

std::string tower_refusal(uint64_t bytes, const MemoryPlan& plan) {
  return fmt::format(
      "reading this picture or sound needs {} beside the model; raise {}, or ask for fewer --image-tokens",
      format_bytes(bytes), plan.budget().flag);
}

}  // namespace

uint64_t pixel_bytes(const EncodedPrompt& text) {
  uint64_t slots = 0;
  for (const MediaRun& run : text.media) slots += run.slots.count;
  return slots * kBytesPerSlot;
}

void throw_if_stopped(const StopCheck& should_stop) {
  if (should_stop && should_stop()) fail(ErrorKind::cancelled, "interrupted");
}

Runner::Runner(Backend& backend, const Checkpoint& checkpoint, const MemoryPlan& plan, const Options& options,
               SoftTokens* soft_tokens, const std::atomic<uint64_t>& set_aside, const StopCheck& should_stop)
    : backend_(backend),
      config_(checkpoint.config),
      plan_(plan),
      soft_tokens_(soft_tokens),
      set_aside_(set_aside),
      decoder_(backend, checkpoint, {plan.step_rows(), plan.expert_slots(0, 1)},
               [&] { throw_if_stopped(should_stop); }),
      sequences_(backend, config_, plan, options.parallel + (options.keep_prompts ? kIdleSequences : 0)) {
  backend.synchronize();
}

PrefixCache::Match Runner::acquire(std::span<const TokenKey> prompt) {
  return sequences_.acquire(prompt, [&](uint64_t bytes) { return make_room(bytes); });
}

void Runner::remember(Sequence& sequence, bool lasting) {
  sequences_.remember(sequence, lasting, [&](uint64_t bytes) { return make_room(bytes); });
}

int Runner::chunk_rows(const Feed& feed, int most) {
  const int first = feed.sequence->length();
  const int end = first + std::min(feed.rows, most);
  for (const MediaRun& run : feed.text->media) {
    if (run.two_way && run.slots.first < end && end < run.slots.end()) {
      return (run.slots.first > first ? run.slots.first : run.slots.end()) - first;
    }
  }
  return end - first;
}

void Runner::step(std::span<const Feed> feeds, int logit_rows, const RunHooks& hooks) {
  ++step_count_;
  tokens_.clear();
  rows_.clear();
  prepared_.clear();
  blocks_.clear();
  held_.clear();
  uint64_t growth = 0;
  for (const Feed& feed : feeds) {
    const int held = feed.sequence->cache().high_water();
    growth += plan_.sequence_bytes(std::max(held, feed.sequence->length() + feed.rows)) - plan_.sequence_bytes(held);
    gather(feed, hooks);
  }

  // The plan has room for any step of text, but a block may be longer than the chunk.
  const int rows = static_cast<int>(tokens_.size());
  if (rows > plan_.step_rows()) fail(ErrorKind::usage, "a picture cannot have more than {} tokens", plan_.step_rows());
  if (!make_room(growth, rows) && !blocks_.empty()) {
    refuse_memory(feeds.front(), growth, block_refusal(blocks_.back().count, plan_));
  }

  const std::vector<int32_t> forced =
      hooks.routing ? hooks.routing->choices({feeds.front().sequence->length(), rows}) : std::vector<int32_t>();
  const auto on_progress = [&](float share) {
    if (rows > kMaxDecodeRows) throw_if_stopped(hooks.should_stop);  // A short step is quicker finished than undone.
    if (hooks.on_progress) hooks.on_progress(share);
  };
  decoder_.forward({.tokens = tokens_,
                    .sequences = rows_,
                    .logit_rows = logit_rows,
                    .forced_experts = forced,
                    .on_progress = std::ref(on_progress),
                    .prepared = prepared_,
                    .blocks = blocks_,
                    .tap = hooks.tap});
  held_.clear();
}

void Runner::gather(const Feed& feed, const RunHooks& hooks) {
  const RowRange positions{feed.sequence->length(), feed.rows};
  const int shift = static_cast<int>(tokens_.size()) - positions.first;  // From a position to a row of the step.
  const std::span<const int32_t> ids = std::span(feed.text->ids).subspan(positions.first, positions.count);
  tokens_.insert(tokens_.end(), ids.begin(), ids.end());
  rows_.push_back({&feed.sequence->cache(), feed.rows, feed.text->adapter.index});
  feed.sequence->expect(keys_of(*feed.text, positions));

  for (const MediaRun& run : feed.text->media) {
    const int first = std::max(run.slots.first, positions.first);
    const int end = std::min(run.slots.end(), positions.end());
    if (first >= end) continue;
    const bool goes_on = first > run.slots.first && unfinished_ && unfinished_content_ == run.content;
    const Values values = held_.emplace_back(goes_on ? unfinished_ : soft_tokens_of(feed, run, hooks));
    unfinished_ = end < run.slots.end() ? values : nullptr;
    unfinished_content_ = run.content;

    const RowRange rows{first + shift, end - first};
    prepared_.push_back({rows, values->data() + static_cast<ptrdiff_t>(first - run.slots.first) * config_.hidden_size});
    std::fill_n(tokens_.begin() + rows.first, rows.count, kPad);
    if (run.two_way) blocks_.push_back(rows);
  }
}

Runner::Values Runner::soft_tokens_of(const Feed& feed, const MediaRun& run, const RunHooks& hooks) {
  const auto fits = [&](uint64_t bytes) {
    return std::cmp_less_equal(bytes + soft_tokens_->held_bytes(), room_beside_a_step(1));
  };
  if (!fits(beyond_the_loan(soft_tokens_->needs(run).least))) soft_tokens_->shed();
  const SoftTokens::Needs needs = soft_tokens_->needs(run);
  const bool keep_tower = !plan_.streams() && fits(beyond_the_loan(needs.comfortable) + sequences_.idle_bytes());
  const uint64_t bytes = keep_tower ? needs.comfortable : needs.least;
  if (!make_room(beyond_the_loan(bytes), 1, true)) {
    refuse_memory(feed, beyond_the_loan(needs.least), tower_refusal(needs.least, plan_));
  }
  if (beyond_the_loan(bytes) < bytes && !fits(bytes + sequences_.idle_bytes())) discard_temporaries();

  const auto between_layers = [&] {
    throw_if_stopped(hooks.should_stop);
    if (hooks.on_progress) hooks.on_progress(0);
  };
  return soft_tokens_->get(run, keep_tower, between_layers, hooks.tower_tap);
}

// There is no room for `bytes`. That can only change if other requests hold some, and the plan has so much at all.
void Runner::refuse_memory(const Feed& feed, uint64_t bytes, const std::string& message) const {
  const bool is_alone = sequences_.bytes_in_use() <= plan_.sequence_bytes(feed.sequence->cache().high_water()) &&
                        set_aside_bytes() <= pixel_bytes(*feed.text);
  if (is_alone || std::cmp_greater(bytes, plan_.spare_bytes(1))) throw TooLargeError(message);
  throw Error(ErrorKind::memory, message);
}

uint64_t Runner::tower_bytes(const EncodedPrompt& text, int from) const {
  uint64_t bytes = 0;
  for (const MediaRun& run : text.media) {
    if (run.slots.end() > from) bytes = std::max(bytes, soft_tokens_->needs(run).least);
  }
  return beyond_the_loan(bytes);
}

void Runner::check_media_fit(const EncodedPrompt& text) const {
  for (const MediaRun& run : text.media) {
    const uint64_t pixels = shares_host_memory() ? run.slots.count * kBytesPerSlot : 0;
    const uint64_t tower = soft_tokens_->needs(run).least;
    if (tower > 0 &&
        std::cmp_greater(beyond_the_loan(tower) + pixels + plan_.sequence_bytes(0), plan_.spare_bytes(1))) {
      throw TooLargeError(tower_refusal(tower, plan_));
    }
    if (run.two_way &&
        std::cmp_greater(pixels + plan_.sequence_bytes(run.slots.end()), plan_.spare_bytes(run.slots.count))) {
      throw TooLargeError(block_refusal(run.slots.count, plan_));
    }
  }
}

// A tower runs between steps, so it can borrow the memory that the plan keeps for their temporaries.
uint64_t Runner::beyond_the_loan(uint64_t bytes) const { return bytes - std::min(bytes, plan_.lent_between_steps()); }

void Runner::discard_temporaries() {
  decoder_.discard_scratch();
  backend_.discard_workspace();
}

void Runner::fill_with_noise(Sequence& sequence, int length) {
  sequence.clear();
  make_room(plan_.sequence_bytes(length) - plan_.sequence_bytes(0));
  sequence.expect(std::vector<TokenKey>(length));
  sequence.cache().fill_with_noise(backend_, length);
}

int64_t Runner::room_beside_a_step(int rows) const {
  uint64_t taken = sequences_.bytes_in_use();
  if (shares_host_memory()) {
    taken += set_aside_;
    for (const Values& values : held_) taken += values->size() * sizeof(float);
  }
  return plan_.spare_bytes(rows) - static_cast<int64_t>(taken);
}

bool Runner::make_room(uint64_t bytes, int step_rows, bool for_tower) {
  const auto room_left = [&] { return room_beside_a_step(touched_rows_) - static_cast<int64_t>(bytes); };
  const auto towers = [&] { return static_cast<int64_t>(soft_tokens_ ? soft_tokens_->held_bytes() : 0); };
  const auto idle = [&] { return static_cast<int64_t>(sequences_.idle_bytes()); };

  // The temporaries of a long step are kept for the next one, unless there is a use for their memory.
  const bool was_longer = touched_rows_ > std::max(step_rows, plan_.decode_rows());
  touched_rows_ = std::max(touched_rows_, step_rows);
  if (was_longer && backend_.traits().commits_lazily && (plan_.streams() || room_left() < towers() + idle())) {
    discard_temporaries();
    touched_rows_ = step_rows;
  }
  if (!for_tower && towers() > 0 && room_left() < towers() + idle()) soft_tokens_->shed();

  const int64_t room = room_left() - towers();
  if (idle() * kIdleShare > room) sequences_.trim(std::max<int64_t>(room, 0) / kIdleShare, std::max<int64_t>(room, 0));
  if (ExpertPool* pool = decoder_.expert_pool()) pool->set_capacity(plan_.expert_slots_with(room - idle()));
  return room >= idle();
}

Stats Runner::machine_stats(const Sequence* sequence) const {
  Stats stats{.device = backend_.traits().device,
              .kernels = backend_.traits().kernels,
              .peak_rss_bytes = peak_resident_bytes(),
              .kv_bytes = KvCache::bytes(config_, backend_.traits(), sequence ? sequence->cache().high_water() : 0),
              .gpu_bytes = backend_.device_bytes()};
  if (const ExpertPool* pool = decoder_.expert_pool()) stats.expert_slots = pool->capacity();
  return stats;
}

std::optional<ExpertPool::Counts> Runner::expert_counts() const {
  const ExpertPool* pool = decoder_.expert_pool();
  return pool ? std::optional(pool->counts()) : std::nullopt;
}

}  // namespace gemlet
