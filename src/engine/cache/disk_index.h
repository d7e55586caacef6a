#pragma once

#include <unordered_map>

#include "engine/cache/prompt_file.h"
#include "engine/cache/stored_prompt.h"
#include "gemlet/memory.h"

namespace gemlet {

using Warn = std::function<void(std::string)>;

// The files of the prompt cache that a folder has now. Other processes may add and delete them at any time.
std::vector<std::filesystem::path> list_prompt_files(const std::filesystem::path& folder);

// Warns of a file that could not be used, and deletes it if it is damaged.
void pass_over(const std::filesystem::path& path, const Error& error, const Warn& warn);

// Which prompts the files of a folder hold, so that finding one opens only a few of them. For one thread at a time.
class DiskIndex {
 public:
  DiskIndex(std::filesystem::path folder, const KvLayout& layout, MemoryLedger& ledger);

  // The files with one of these fingerprints that hold the most of `prompt`, at most a few of each. It reads the keys
  // of any file that it has not met before.
  std::vector<StoredPrompt> find(TokenKeys prompt, std::span<const uint64_t> fingerprints, const Warn& warn);

  void exclude(const std::filesystem::path& path);

 private:
  struct Entry {
    uint64_t fingerprint = 0;
    int length = 0;
    int first_mark = 0;           // A prompt that shares less has no use for the file.
    std::vector<uint32_t> marks;  // Hashes of its first keys, up to `first_mark` and at even steps from there.
    uint64_t seen = 0;            // In which listing.
  };

  void refresh(std::span<const uint64_t> fingerprints, const Warn& warn);
  Entry read_entry(const std::filesystem::path& path, uint64_t fingerprint) const;

  std::filesystem::path folder_;
  const KvLayout& layout_;
  Reservation memory_;
  std::unordered_map<std::string, Entry> entries_;  // By the file's name.
  uint64_t listings_ = 0;
};

}  // namespace gemlet
