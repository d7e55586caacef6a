#pragma once

#include "checkpoint/vocabulary.h"
#include "engine/batch.h"
#include "engine/embedding/embedder.h"
#include "engine/scheduler.h"
#include "gemlet/engine.h"

namespace gemlet {

// What stands behind an Engine. A request is checked and encoded on its caller's thread, becomes a Job for the batch,
// and its tokens become a Reply on that thread again.
class Service {
 public:
  using ReadVocabulary = Vocabulary (*)(const std::filesystem::path&);

  Service(Checkpoint checkpoint, const Options& options, ReadVocabulary read = read_vocabulary);

  const Setup& setup() const { return setup_; }
  const Tokenizer& tokenizer() const { return tokenizer_; }

  void load(const StopCheck& should_stop);
  EncodedPrompt encode(const Prompt& prompt, const StopCheck& should_stop, const MemoryAccount& account = {});
  const std::shared_ptr<MemoryLedger>& memory() const { return ledger_; }
  Reply generate(const Request& request, const EventHandler& on_event = {});
  Embeddings embed(const EmbeddingRequest& request);
  TokenIds trace(const Prompt& prompt, const Trace& trace);
  Stats bench(const Benchmark& benchmark, const EventHandler& on_event);

 private:
  Runner& loaded(const StopCheck& should_stop);  // Only for the thread that has the scheduler to itself.
  Job make_job(const Request& request, const MemoryAccount& account);
  void check_ids(std::span<const int32_t> ids) const;
  void check_prompt(std::span<const int32_t> ids) const;
  int answer_limit(const Request& request, int prompt_tokens) const;
  [[noreturn]] void refuse_length(int64_t prompt_tokens, int answer_tokens) const;

  Setup setup_;
  const Checkpoint& checkpoint_;
  const MemoryPlan& plan_;
  Tokenizer tokenizer_;
  TokenIndex token_index_;
  MediaModel media_;
  PromptEncoder encoder_;
  SoftTokens soft_tokens_;
  std::atomic<uint64_t> set_aside_ = 0;
  std::shared_ptr<MemoryLedger> ledger_;
  Reservation fixed_;

  std::atomic<bool> is_loaded_ = false;
  std::unique_ptr<Embedder> embedder_;  // For an embedding model, in place of all that follows.
  std::unique_ptr<Runner> runner_;
  std::unique_ptr<Batch> batch_;
  Scheduler scheduler_;
};

}  // namespace gemlet
