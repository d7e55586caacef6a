// One sequence on disk. docs/caching.md gives the layout.
#pragma once

#include "base/file.h"
#include "engine/sequence.h"

namespace gemlet {

// Tells apart any two set-ups whose caches do not mean the same: by the weights, the cache's formats and the device.
uint64_t cache_fingerprint(const Checkpoint& checkpoint, const BackendTraits& traits);

class PromptFile {
 public:
  // Throws if the header or the size is wrong. `like` is any cache of the model.
  PromptFile(const std::filesystem::path& path, uint64_t fingerprint, const KvCache& like);

  // The same for the same keys. The names of one set-up's files all start with `prefix(fingerprint)`.
  static std::string name(uint64_t fingerprint, std::span<const TokenKey> keys);
  static std::string prefix(uint64_t fingerprint);

  // Whether a file is ours to delete: one of any set-up or version, or one that is still being written.
  static bool is_ours(const std::string& name);
  static bool is_unfinished(const std::string& name);

  static uint64_t bytes(const KvCache& cache, int length, int ring_end);

  // The file appears whole or not at all, and only its owner can read it.
  static void write(const std::filesystem::path& path, uint64_t fingerprint, const Sequence& sequence,
                    Backend& backend);

  int length() const { return header_.length; }
  int ring_end() const { return header_.ring_end; }
  int shared_length(std::span<const TokenKey> keys) const;

  // Overwrites the rows of `cache`, and leaves its length to the caller. Throws if the checksum is wrong.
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

  File file_;
  Header header_;
};

}  // namespace gemlet
