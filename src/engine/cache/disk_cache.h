#pragma once

#include <mutex>
#include <set>

#include "engine/cache/disk_index.h"
#include "engine/cache/kv_cache.h"
#include "engine/cache/stored_prompt.h"
#include "engine/prompt/prompt_encoder.h"
#include "engine/setup.h"

namespace gemlet {

// Prompts that have been read, in a folder that outlives the process and may be shared with others. Each file is whole
// in itself. Nothing that goes wrong with one is more than a warning.
//
// Any number of threads may use it, and none of them needs the model's turn.
class DiskCache {
 public:
  // Makes the folder if need be, and throws if it cannot. `ledger` is the host's.
  DiskCache(const Setup& setup, MemoryLedger& ledger);

  // The files that hold some of `prompt`, which has the keys of the start of `text`. The one with the most comes last.
  std::vector<StoredPrompt> find(const EncodedPrompt& text, TokenKeys prompt, const Warn& warn);

  // Fills a cache that has the blocks for the prompt. If that needs proof, `own` must reach as far. False if the file
  // turns out to be of no use.
  bool load(const StoredPrompt& stored, KvCache& blank, const KvCache& own, const Warn& warn);

  // Writes the cache, which `keys` begin with, unless a file already holds nearly all of it.
  void save(TokenKeys keys, const KvCache& cache, const Warn& warn);

 private:
  uint64_t fingerprint_for(TokenKeys keys) const;
  std::vector<StoredPrompt> look_up(TokenKeys prompt, bool with_unproven, const Warn& warn);
  void trim() const;

  Backend& backend_;
  KvLayout layout_;
  const ModelWatch& watch_;
  std::filesystem::path folder_;
  uint64_t limit_;
  uint64_t sampled_;  // A file with only this fingerprint is unproven: it may be another fine-tune's.

  std::mutex mutex_;
  DiskIndex index_;
  std::set<std::filesystem::path> being_written_;
};

}  // namespace gemlet
