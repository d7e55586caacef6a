#pragma once

#include <filesystem>
#include <set>

#include "engine/runner.h"
#include "engine/setup.h"

namespace gemlet {

// Prompts that have been read, in a folder that outlives the process and may be shared with others. Each file is whole
// in itself. Nothing that goes wrong with one is more than a warning.
class PromptStore {
 public:
  using Warn = std::function<void(std::string)>;

  // Makes the folder if need be, and throws if it cannot.
  static void prepare(const std::filesystem::path& folder);

  explicit PromptStore(const Setup& setup);

  // Loads more of `prompt`, which holds the keys of the start of `text`, than the sequence has, if a file holds it.
  void extend(Sequence& sequence, const EncodedPrompt& text, std::span<const TokenKey> prompt, Runner& runner,
              const Warn& warn);

  // Writes the sequence, unless a file already holds nearly all of it.
  void save(const Sequence& sequence, const Warn& warn);

 private:
  struct Offer {
    std::filesystem::path path;
    uint64_t fingerprint = 0;
    int length = 0;
  };

  uint64_t fingerprint_for(std::span<const TokenKey> keys) const;
  Offer best_offer(std::span<const TokenKey> prompt, const KvCache& cache, bool with_unproven, const Warn& warn) const;
  RowRange recompute_start(Sequence& sequence, const EncodedPrompt& text, int most, Runner& runner) const;
  void trim() const;

  Backend& backend_;
  const Config& config_;
  const MemoryPlan& plan_;
  const ModelWatch& watch_;
  std::filesystem::path folder_;
  uint64_t limit_;
  uint64_t sampled_;  // A file with only this fingerprint is unproven: it may be another fine-tune's.
  std::set<std::filesystem::path> disproven_;
};

}  // namespace gemlet
