#pragma once

#include "engine/memory/model_memory.h"
#include "engine/probing/routing_trace.h"
#include "engine/setup.h"
#include "gemlet/event.h"

namespace gemlet {

// How one call wants its steps watched and steered.
struct RunHooks {
  StopCheck should_stop;                   // Once it returns true, a long step throws a `cancelled` error.
  std::function<void(float)> on_progress;  // With the share of the step that is done.
  const RoutingTrace* routing = nullptr;
  Tap* tap = nullptr;
  Tap* tower_tap = nullptr;
};

// A loaded model, with its blocks, its snapshots and the books of their memory. For the thread that has the turn.
class Runner {
 public:
  // `backend` is the setup's, or stands in for it. `soft_tokens` may be null if no prompt has media.
  Runner(Backend& backend, const Setup& setup, const Ledgers& ledgers, SoftTokens* soft_tokens,
         const StopCheck& should_stop);

  Backend& backend() const { return backend_; }
  Decoder& decoder() { return decoder_; }
  KvPool& pool() { return pool_; }
  PrefixIndex& prefixes() { return prefixes_; }
  ModelMemory& memory() { return memory_; }
  SoftTokens& soft_tokens() const { return *soft_tokens_; }

  void copy_blocks(std::span<const BlockCopy> copies);

  // The feeds have their blocks and their soft tokens. Logits for the last `logit_rows` rows can then be had from the
  // decoder. It is for the caller to advance the sequences, or to abandon their caches if this throws.
  void step(std::span<const Feed> feeds, int logit_rows, const RunHooks& hooks);

  // The memory that is in use, and where, for a sequence of this length.
  Stats machine_stats(int length) const;
  std::optional<ExpertPool::Counts> expert_counts() const;

 private:
  void gather(const Feed& feed);

  Backend& backend_;
  const Config& config_;
  SoftTokens* soft_tokens_;
  SplitBackend* split_;  // Null unless the CPU has layers.
  bool is_reproducible_;
  Decoder decoder_;
  KvPool pool_;
  PrefixIndex prefixes_;
  ModelMemory memory_;

  // The step that is being put together.
  std::vector<int32_t> tokens_;
  std::vector<SequenceRows> rows_;
  std::vector<PreparedRows> prepared_;
  std::vector<RowRange> blocks_;
};

}  // namespace gemlet
