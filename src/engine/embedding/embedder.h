#pragma once

#include "engine/prompt/soft_tokens.h"
#include "engine/setup.h"
#include "engine/turns.h"
#include "gemlet/engine.h"
#include "model/decoder.h"

namespace gemlet {

// Runs an embedding model. It packs a request's inputs into steps, each input whole, and callers take turns by the
// step.
class Embedder {
 public:
  Embedder(const Setup& setup, const PromptEncoder& encoder, SoftTokens& soft_tokens)
      : setup_(setup),
        config_(setup.checkpoint().config),
        plan_(setup.plan()),
        encoder_(encoder),
        soft_tokens_(soft_tokens) {}

  void load(const StopCheck& should_stop);
  Embeddings embed(const EmbeddingRequest& request);
  TokenIds ids_of(const EmbeddingInput& input, const StopCheck& should_stop);
  TokenIds trace(const EmbeddingInput& input, const Trace& trace);

 private:
  // An input as the decoder takes it.
  struct Tokens {
    TokenIds ids;
    std::vector<RowRange> slots;                                    // For each picture, frame or piece of sound,
    std::vector<std::shared_ptr<const std::vector<float>>> values;  // its soft tokens.
  };

  std::string_view prompt_of(const std::string& task) const;
  [[noreturn]] void refuse_length(const EmbeddingRequest& request, size_t index, const std::string& length) const;
  [[noreturn]] void refuse_memory(const EmbeddingRequest& request, size_t index, uint64_t bytes) const;
  EncodedPrompt encode(const EmbeddingRequest& request, size_t index) const;

  // These need a turn.
  EncodedPrompt encode_with_room(const EmbeddingRequest& request, size_t index);
  Tokens read_media(const EmbeddingRequest& request, size_t index, Tap* tap);
  int64_t room_between_steps() const;
  bool make_room(uint64_t bytes);
  std::vector<float> run_step(std::span<const Tokens> inputs, const StopCheck& should_stop, Tap* tap);

  const Setup& setup_;
  const Config& config_;
  const MemoryPlan& plan_;
  const PromptEncoder& encoder_;
  SoftTokens& soft_tokens_;
  Turns turns_;
  std::unique_ptr<Decoder> decoder_;
};

}  // namespace gemlet
