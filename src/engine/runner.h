#pragma once

#include <atomic>
#include <utility>

#include "engine/cache/prefix_cache.h"
#include "engine/probing/routing_trace.h"
#include "engine/prompt/soft_tokens.h"
#include "gemlet/event.h"
#include "model/decoder.h"

namespace gemlet {

// How one call wants its steps watched and steered.
struct RunHooks {
  StopCheck should_stop;                   // Once it returns true, a long step throws a `cancelled` error.
  std::function<void(float)> on_progress;  // With the share of the step that is done.
  const RoutingTrace* routing = nullptr;
  Tap* tap = nullptr;
  Tap* tower_tap = nullptr;
};

// The next rows of a sequence, from the text that it is the beginning of.
struct Feed {
  Sequence* sequence = nullptr;
  const EncodedPrompt* text = nullptr;
  int rows = 0;
};

// A loaded model. It runs steps, and before each one shares out the memory that the plan leaves: first to the running
// sequences, then to earlier prompts and idle towers, and the rest to expert slots.
class Runner {
 public:
  // `soft_tokens` may be null if no prompt has media. `set_aside` is host memory that other threads are using for
  // now; a change counts from the next step or `make_room`.
  Runner(Backend& backend, const Checkpoint& checkpoint, const MemoryPlan& plan, const Options& options,
         SoftTokens* soft_tokens, const std::atomic<uint64_t>& set_aside, const StopCheck& should_stop);

  Backend& backend() const { return backend_; }
  Decoder& decoder() { return decoder_; }

  // See PrefixCache.
  PrefixCache::Match acquire(std::span<const TokenKey> prompt);
  void release(Sequence& sequence) { sequences_.release(sequence); }
  void remember(Sequence& sequence, bool lasting);

  // How many rows the next chunk of a prompt has: `most`, or more or fewer so as not to end inside a block.
  static int chunk_rows(const Feed& feed, int most);

  // Logits for the last `logit_rows` rows can then be had from the decoder.
  void step(std::span<const Feed> feeds, int logit_rows, const RunHooks& hooks);
  uint64_t step_count() const { return step_count_; }

  // Replaces the sequence with noise of this length, for timing.
  void fill_with_noise(Sequence& sequence, int length);

  // Frees `bytes` for the caller to take before the next step. False if the plan has no such room.
  bool make_room(uint64_t bytes) { return make_room(bytes, 1); }

  // Whether what is in use and set aside would fit once all that is idle had gone. Unlike `make_room`, it drops
  // nothing.
  bool could_make_room() const { return room_beside_a_step(plan_.decode_rows()) >= 0; }
  uint64_t set_aside_bytes() const { return shares_host_memory() ? set_aside_.load() : 0; }  // Of the plan's memory.

  // Whether so much of the host's memory could be freed beside any step.
  bool has_room(uint64_t bytes) const {
    return !shares_host_memory() || std::cmp_less_equal(bytes, room_beside_a_step(plan_.step_rows()));
  }
  bool shares_host_memory() const { return !backend_.traits().free_device_bytes; }

  // What the towers need at the least to read the media of `text` from a position on, of the memory that is planned.
  uint64_t tower_bytes(const EncodedPrompt& text, int from) const;

  // Throws a TooLargeError if one of the media could not be read even with the model to itself.
  void check_media_fit(const EncodedPrompt& text) const;

  // The memory that is in use, and where.
  Stats machine_stats(const Sequence* sequence) const;
  std::optional<ExpertPool::Counts> expert_counts() const;

 private:
  using Values = std::shared_ptr<const std::vector<float>>;

  void gather(const Feed& feed, const RunHooks& hooks);
  Values soft_tokens_of(const Feed& feed, const MediaRun& run, const RunHooks& hooks);
  [[noreturn]] void refuse_memory(const Feed& feed, uint64_t bytes, const std::string& message) const;
  bool make_room(uint64_t bytes, int step_rows, bool for_tower = false);
  int64_t room_beside_a_step(int rows) const;
  uint64_t beyond_the_loan(uint64_t bytes) const;
  void discard_temporaries();

  Backend& backend_;
  const Config& config_;
  const MemoryPlan& plan_;
  SoftTokens* soft_tokens_;
  const std::atomic<uint64_t>& set_aside_;
  Decoder decoder_;
  PrefixCache sequences_;
  int touched_rows_ = 0;  // The longest step whose temporaries are still committed.
  uint64_t step_count_ = 0;

  // The step that is being put together.
  std::vector<int32_t> tokens_;
  std::vector<SequenceRows> rows_;
  std::vector<PreparedRows> prepared_;
  std::vector<RowRange> blocks_;
  std::vector<Values> held_;

  // The soft tokens of a run that the last step ended in.
  std::array<uint64_t, 2> unfinished_content_{};
  Values unfinished_;
};

// A sequence of its own for the length of a scope, empty at first and of no use to later prompts.
class ScratchSequence {
 public:
  explicit ScratchSequence(Runner& runner) : runner_(runner), sequence_(*runner.acquire({}).sequence) {}
  ScratchSequence(const ScratchSequence&) = delete;
  ScratchSequence& operator=(const ScratchSequence&) = delete;
  ~ScratchSequence() {
    sequence_.clear();
    runner_.release(sequence_);
  }

  Sequence& operator*() const { return sequence_; }
  Sequence* operator->() const { return &sequence_; }

 private:
  Runner& runner_;
  Sequence& sequence_;
};

// What the media of a prompt hold while they wait for their towers.
uint64_t pixel_bytes(const EncodedPrompt& text);

void throw_if_stopped(const StopCheck& should_stop);

}  // namespace gemlet
