#pragma once

#include <atomic>
#include <span>

#include "os/file.h"

namespace gemlet {

// Reads a file past the page cache, so that streaming through it pushes nothing else out of memory. Where the file
// system cannot do that, it reads through the cache and drops what it has read. Safe to use from several threads.
class DirectReader {
 public:
  // Of offsets, lengths and addresses. It is a multiple of every drive's sector size.
  static constexpr uint64_t kAlignment = 4096;

  explicit DirectReader(const File& file);
  DirectReader(const DirectReader&) = delete;
  DirectReader& operator=(const DirectReader&) = delete;
  ~DirectReader();

  // Fills the first `needed` bytes of `out` or throws; the rest may lie past the end of the file.
  void read(uint64_t offset, std::span<uint8_t> out, size_t needed);

 private:
  const File& file_;
  int descriptor_ = -1;
  std::atomic<bool> direct_ = false;
};

}  // namespace gemlet
