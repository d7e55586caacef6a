#pragma once

#include "checkpoint/vocabulary.h"
#include "engine/embedding/embedder.h"
#include "engine/loop.h"
#include "engine/outside/outside_model.h"
#include "gemlet/engine.h"

namespace gemlet {

// What an Engine has. All that is here from the start is safe to use from any thread; the loaded model needs a turn.
struct Engine::State {
  using ReadVocabulary = Vocabulary (*)(const std::filesystem::path&);

  State(Checkpoint checkpoint, const Options& options, ReadVocabulary read = read_vocabulary);

  const Config& config() const { return setup.checkpoint().config; }
  MemoryAccount account_or_new(const MemoryAccount& given) const {
    return given ? given : ledgers.host().open_account();
  }

  void load(const StopCheck& should_stop);

  // For a chat model. Throws if the prompt does not fit the context.
  EncodedPrompt encode(const Prompt& prompt, const StopCheck& should_stop, const MemoryAccount& account) const;
  // Throws if the model could never read the prompt. Returns its Sequence::extra_bytes.
  uint64_t check_prompt(const EncodedPrompt& text, const MemoryAccount& account) const;
  void check_ids(std::span<const int32_t> ids) const;
  [[noreturn]] void refuse_length(int64_t prompt_tokens, int answer_tokens) const;

  Setup setup;
  Ledgers ledgers;
  Tokenizer tokenizer;
  TokenIndex token_index;
  MediaModel media;
  PromptEncoder encoder;
  SoftTokens soft_tokens;
  std::unique_ptr<DiskCache> disk;
  Turns turns;

  std::atomic<bool> is_loaded = false;
  std::unique_ptr<Runner> runner;
  std::unique_ptr<OutsideModel> outside;  // In place of the runner, in an engine from `open_outside`.
  std::unique_ptr<Loop> loop;
  std::unique_ptr<Embedder> embedder;  // For an embedding model, in place of the loop. It is here from the start.
};

}  // namespace gemlet
