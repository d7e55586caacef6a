// One sequence on disk. docs/caching.md gives the layout.
#pragma once

#include "checkpoint/checkpoint.h"
#include "engine/cache/kv_cache.h"
#include "engine/cache/token_key.h"
#include "gemlet/error.h"
#include "os/file.h"

namespace gemlet {

// Tells set-ups apart by the cache's formats, the device, a sample of each tensor, and the sizes and times of the
// files. Two fine-tunes can agree in all of those.
uint64_t sampled_fingerprint(const Checkpoint& checkpoint, const BackendTraits& traits);

// Tells any two set-ups apart, given the ModelWatch's identity of their files.
uint64_t exact_fingerprint(uint64_t sampled, std::string_view identity);

// The file itself is wrong, and trying again will not help.
struct DamagedPromptFile : Error {
  explicit DamagedPromptFile(const std::string& cause) : Error(ErrorKind::io, cause) {}
};

class PromptFile {
 public:
  // Throws DamagedPromptFile for a wrong header or size.
  PromptFile(const std::filesystem::path& path, uint64_t fingerprint, const KvLayout& layout);

  // The same for the same keys. The names of one set-up's files all start with `prefix(fingerprint)`.
  static std::string name(uint64_t fingerprint, TokenKeys keys);
  static std::string prefix(uint64_t fingerprint);

  // Whether a file is ours to delete: one of any set-up or version, or one that is still being written.
  static bool is_ours(const std::string& name);
  static bool is_unfinished(const std::string& name);

  static uint64_t bytes(const KvLayout& layout, const KvCache& cache);

  // The file appears whole or not at all, and only its owner can read it.
  static void write(const std::filesystem::path& path, uint64_t fingerprint, TokenKeys keys, const KvCache& cache,
                    const KvLayout& layout, Backend& backend);

  int length() const { return header_.length; }
  int earliest_length() const;  // As in KvCache.
  std::vector<TokenKey> read_keys() const;

  // Fills the blocks of `cache` with what the file has of their positions. Throws DamagedPromptFile for a wrong
  // checksum.
  void read(const KvCache& cache, Backend& backend) const;

 private:
  struct Header {
    std::array<char, 8> magic = {'g', 'e', 'm', 'l', 'e', 't', 'K', 'V'};
    uint64_t version = 1;
    uint64_t fingerprint = 0;
    int32_t length = 0;
    int32_t ring_end = 0;

    bool operator==(const Header&) const = default;
  };

  const KvLayout& layout_;
  File file_;
  Header header_;
};

}  // namespace gemlet
