#pragma once

#include <cstdint>
#include <filesystem>
#include <functional>
#include <memory>
#include <span>
#include <string>
#include <vector>

namespace gemlet {

// Whether what is read may stay in the page cache.
enum class Caching { keep, drop };

// A regular file, open for reading. Safe to read from several threads.
//
// A computed file is on no disk: its bytes are worked out from parts of other files as they are read. That is how
// weights in another program's layout reach the back ends in one of ours. A copy is a computed file whose bytes all lie
// in memory, where it is used in place.
class File {
 public:
  struct Source {
    std::shared_ptr<const File> file;
    uint64_t offset = 0;
  };
  using Compute = std::function<void(uint64_t offset, std::span<uint8_t> out, Caching caching)>;
  using Memory = std::shared_ptr<const uint8_t>;

  explicit File(std::filesystem::path path);
  File(std::vector<Source> sources, uint64_t size, Compute compute);  // It has any first source's path.
  File(std::shared_ptr<const File> original, Memory copy, uint64_t size);
  File(const File&) = delete;
  File& operator=(const File&) = delete;
  ~File();

  const std::filesystem::path& path() const { return path_; }
  int descriptor() const { return descriptor_; }  // -1 if it is computed.
  uint64_t size() const { return size_; }         // As it was on opening.

  bool is_computed() const { return compute_ != nullptr; }
  const std::vector<Source>& sources() const { return sources_; }
  const Memory& memory() const { return memory_; }  // Null unless it is a copy.

  // Fills all of `out` or throws.
  void read(uint64_t offset, std::span<uint8_t> out, Caching caching = Caching::keep) const;

  // Asks the system not to read ahead of `read`.
  void advise_random_access() const;

  // Asks it to start fetching a range that will soon be read.
  void prefetch(uint64_t offset, uint64_t bytes) const;

 private:
  std::filesystem::path path_;
  int descriptor_ = -1;
  uint64_t size_ = 0;
  std::vector<Source> sources_;
  Compute compute_;
  Memory memory_;
};

}  // namespace gemlet
