#pragma once

#include <cstdint>
#include <filesystem>
#include <span>
#include <string>

namespace gemlet {

// A regular file, open for reading. Safe to read from several threads.
class File {
 public:
  explicit File(std::filesystem::path path);
  File(const File&) = delete;
  File& operator=(const File&) = delete;
  ~File();

  const std::filesystem::path& path() const { return path_; }
  int descriptor() const { return descriptor_; }
  uint64_t size() const { return size_; }  // As it was on opening.

  // Fills all of `out` or throws.
  void read(uint64_t offset, std::span<uint8_t> out) const;

  // Asks the system not to read ahead of `read`.
  void advise_random_access() const;

  // Asks it to start fetching a range that will soon be read.
  void prefetch(uint64_t offset, uint64_t bytes) const;

 private:
  std::filesystem::path path_;
  int descriptor_ = -1;
  uint64_t size_ = 0;
};

// A whole text file, less any UTF-8 byte order mark. One larger than `limit` bytes is refused.
std::string read_text_file(const std::filesystem::path& path, uint64_t limit);

// The system's words for an errno value.
std::string describe_errno(int error);

}  // namespace gemlet
