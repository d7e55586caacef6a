#pragma once

#include <cstdint>
#include <filesystem>
#include <string_view>

namespace gemlet {

// A file that grows at its end under a working name, and takes its real name only when it is whole.
class OutputFile {
 public:
  // Creates the file if need be. What it already holds stays.
  explicit OutputFile(std::filesystem::path path);
  OutputFile(const OutputFile&) = delete;
  OutputFile& operator=(const OutputFile&) = delete;
  ~OutputFile();

  const std::filesystem::path& path() const { return path_; }
  uint64_t size() const { return size_; }

  void append(std::string_view bytes);
  void clear();

  // Waits until the drive has the contents, then moves the file over `destination`.
  void publish_as(const std::filesystem::path& destination);

 private:
  [[noreturn]] void fail_to_write() const;

  std::filesystem::path path_;
  int descriptor_ = -1;
  uint64_t size_ = 0;
};

}  // namespace gemlet
