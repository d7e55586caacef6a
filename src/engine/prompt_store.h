#pragma once

#include <filesystem>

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

  // Loads more of `prompt` than the sequence has, if a file holds it.
  void extend(Sequence& sequence, std::span<const TokenKey> prompt, Runner& runner, const Warn& warn);

  // Writes the sequence, unless a file already holds nearly all of it.
  void save(const Sequence& sequence, const Warn& warn);

 private:
  struct Offer {
    std::filesystem::path path;
    int length = 0;
  };

  Offer best_offer(std::span<const TokenKey> prompt, const KvCache& cache, const Warn& warn) const;
  void trim() const;

  Backend& backend_;
  const MemoryPlan& plan_;
  std::filesystem::path folder_;
  uint64_t limit_;
  uint64_t fingerprint_;
};

}  // namespace gemlet
