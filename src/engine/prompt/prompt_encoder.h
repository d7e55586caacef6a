#pragma once

#include <array>
#include <cstdint>
#include <memory>
#include <vector>

#include "backend/tensor.h"
#include "engine/prompt/adapter_choice.h"
#include "engine/prompt/media_model.h"
#include "gemlet/embedding.h"
#include "gemlet/request.h"
#include "text/tokenizer.h"

namespace gemlet {

struct PreparedMedia;

// One picture, one frame of a video, or one piece of sound.
struct MediaRun {
  RowRange slots;                     // The positions of its slot tokens.
  bool two_way = false;               // They form a block, which must be read in one step.
  std::array<uint64_t, 2> content{};  // A hash of all that decides its soft tokens. The same in every process.
  std::shared_ptr<const PreparedMedia> input;
};

struct EncodedPrompt {
  TokenIds ids;
  std::vector<MediaRun> media;  // In order of position.
  AdapterChoice adapter{};
  Reservation memory{};  // For the tokens and the media.
};

// Turns a prompt into tokens, and its files into pixels and samples. Safe to use from several threads.
class PromptEncoder {
 public:
  PromptEncoder(const Checkpoint& checkpoint, const Tokenizer& tokenizer, const MediaModel& media);

  // Gives up if one file needs more than `context` tokens, or all of them or the text far more. The caller checks the
  // whole. It waits for memory of `account` as the prompt grows. If the account holds less than the prompt's own size,
  // the rest of that is counted too.
  EncodedPrompt encode(const Prompt& prompt, int context, const StopCheck& should_stop,
                       const MemoryAccount& account) const;

  // The same for an embedding model.
  EncodedPrompt encode(std::string_view task_prompt, const EmbeddingInput& input, int context,
                       const StopCheck& should_stop, const MemoryAccount& account) const;

 private:
  const Checkpoint& checkpoint_;
  const Tokenizer& tokenizer_;
  const MediaModel& media_;
};

}  // namespace gemlet
