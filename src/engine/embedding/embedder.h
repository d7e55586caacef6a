#pragma once

#include <list>

#include "engine/runner.h"
#include "engine/turns.h"
#include "engine/worker.h"
#include "gemlet/engine.h"

namespace gemlet {

// Runs an embedding model. It packs a request's inputs into steps, each input whole, and callers take turns by the
// step.
class Embedder {
 public:
  using Load = std::function<Runner&(const StopCheck&)>;

  Embedder(const Setup& setup, const Ledgers& ledgers, const PromptEncoder& encoder, SoftTokens& soft_tokens,
           Turns& turns, Load load);

  Embeddings embed(const EmbeddingRequest& request, const MemoryAccount& account);
  TokenIds ids_of(const EmbeddingInput& input, const StopCheck& should_stop, const MemoryAccount& account) const;
  TokenIds trace(const EmbeddingInput& input, const Trace& trace, const MemoryAccount& account);

 private:
  // One call.
  struct Call {
    const EmbeddingRequest& request;
    const MemoryAccount& account;
    Tap* tap = nullptr;
    Tap* tower_tap = nullptr;
  };
  using Inputs = std::list<Sequence>;

  std::string_view prompt_of(const std::string& task) const;
  [[noreturn]] void refuse_length(const EmbeddingRequest& request, size_t index, const std::string& length) const;
  EncodedPrompt encode(const Call& call, size_t index) const;
  void check_room(const Call& call, size_t index, const Sequence& input, int rows) const;
  void take_memory(const Call& call, Turn& turn, const std::function<bool()>& attempt);
  std::vector<float> run_step(const Call& call, Inputs& inputs);

  const Setup& setup_;
  const Config& config_;
  const MemoryPlan& plan_;
  const Ledgers& ledgers_;
  const PromptEncoder& encoder_;
  SoftTokens& soft_tokens_;
  Turns& turns_;
  Load load_;
  std::atomic<Runner*> runner_ = nullptr;

  Worker janitor_;  // Gives back the caches when others wait for memory, as no caller may be there to.
  std::array<std::shared_ptr<void>, 2> watches_;
};

}  // namespace gemlet
